# Writes each snippet of one language in Markdown files to a source file of its own, and prints its path.
#
#   awk -v language=java -v directory=DIR -f snippets.awk FILE...
#
# A snippet is a block fenced as ```java, ```scala or ```rust. It is compiled against the core alone, not run.
#   java   statements for a method body that may throw, with io.lazyfree.* imported; it may add imports
#   scala  statements for a method body, with io.lazyfree._ and scala.util.Using imported
#   rust   statements for a `main` that may use `?`, with nothing imported
# Fence anything else under another name, such as groovy, sbt or text.
#
# A source file is named for its document and line, and the snippet keeps its line numbers, so that the
# compiler's messages point into the document.

function write_source(    path, head, tail) {
    if (language == "java") {
        path = directory "/" name ".java"
        head = "import io.lazyfree.*; " imports "class " name " { void run() throws Throwable {"
        tail = "} }"
    } else if (language == "scala") {
        path = directory "/" name ".scala"
        head = "import io.lazyfree._; import scala.util.Using; object " name " { def run(): Any = {"
        tail = "} }"
    } else {
        path = directory "/" name ".rs"
        head = "#![allow(unused_variables)] fn main() -> Result<(), Box<dyn std::error::Error>> {"
        tail = "Ok(()) }"
    }
    printf "%s%s%s\n", head, body, tail > path
    close(path)
    print path
}

inside && /^[ \t]*```[ \t\r]*$/ {
    inside = 0
    write_source()
    next
}

inside && language == "java" && /^[ \t]*import [^;]*;/ {
    imports = imports substr($0, 1, index($0, ";")) " "
    body = body substr($0, index($0, ";") + 1) "\n"
    next
}

inside {
    body = body $0 "\n"
    next
}

$0 ~ "^[ \t]*``` *" language "([ ,\t\r].*)?$" {
    inside = 1
    name = tolower(FILENAME) "_" FNR
    gsub(/[^a-z0-9]/, "_", name)
    imports = body = ""
    for (line = 0; line < FNR; line++) {
        body = body "\n"
    }
}

END {
    if (inside) {
        print "the snippet " name " has no closing fence" > "/dev/stderr"
        exit 1
    }
}
