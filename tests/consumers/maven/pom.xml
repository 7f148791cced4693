<?xml version="1.0" encoding="UTF-8"?>
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId>
  <artifactId>consumer</artifactId>
  <version>1</version>

  <properties>
    <maven.compiler.release>17</maven.compiler.release>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
    <exec.mainClass>example.Main</exec.mainClass>
  </properties>

  <repositories>
    <repository>
      <id>lazyfree</id>
      <url>${lazyfreeRepository}</url>
    </repository>
  </repositories>

  <dependencies>
    <dependency>
      <groupId>io.lazyfree</groupId>
      <artifactId>lazyfree</artifactId>
      <version>${lazyfreeVersion}</version>
    </dependency>
  </dependencies>

  <build>
    <sourceDirectory>../java/src/main/java</sourceDirectory>
    <plugins>
      <plugin>
        <artifactId>maven-resources-plugin</artifactId>
        <version>3.3.1</version>
      </plugin>
      <plugin>
        <artifactId>maven-compiler-plugin</artifactId>
        <version>3.14.0</version>
      </plugin>
      <plugin>
        <groupId>org.codehaus.mojo</groupId>
        <artifactId>exec-maven-plugin</artifactId>
        <version>3.5.1</version>
      </plugin>
    </plugins>
  </build>
</project>
