<?xml version="1.0"?>
<!DOCTYPE import-control PUBLIC "-//Checkstyle//DTD ImportControl Configuration 1.4//EN"
        "https://checkstyle.org/dtds/import_control_1_4.dtd">
<!-- Each layer of the Java core uses only those that come before it here. Of the public types it knows only the few
     that carry values. The public types, and the packages that serve add-ons, may use any layer. -->
<import-control pkg="io.lazyfree" strategyOnMismatch="allowed">
    <subpackage name="internal">
        <subpackage name="jni">
            <allow pkg="io\.lazyfree\.internal\.(jni)" regex="true"/>
            <allow class="io\.lazyfree\.(ByteSize|SpillHandler|\w+Exception)" regex="true"/>
            <disallow pkg="io.lazyfree"/>
        </subpackage>
        <subpackage name="observe">
            <allow pkg="io\.lazyfree\.internal\.(jni|observe)" regex="true"/>
            <allow class="io\.lazyfree\.(ByteSize|SpillHandler|\w+Exception)" regex="true"/>
            <disallow pkg="io.lazyfree"/>
        </subpackage>
        <subpackage name="buffers">
            <allow pkg="io\.lazyfree\.internal\.(jni|observe|buffers)" regex="true"/>
            <allow class="io\.lazyfree\.(ByteSize|SpillHandler|\w+Exception)" regex="true"/>
            <disallow pkg="io.lazyfree"/>
        </subpackage>
        <subpackage name="tasks">
            <allow pkg="io\.lazyfree\.internal\.(jni|observe|buffers|tasks)" regex="true"/>
            <allow class="io\.lazyfree\.(ByteSize|SpillHandler|\w+Exception)" regex="true"/>
            <disallow pkg="io.lazyfree"/>
        </subpackage>
        <subpackage name="spill">
            <allow pkg="io\.lazyfree\.internal\.(jni|observe|buffers|tasks|spill)" regex="true"/>
            <allow class="io\.lazyfree\.(ByteSize|SpillHandler|\w+Exception)" regex="true"/>
            <disallow pkg="io.lazyfree"/>
        </subpackage>
    </subpackage>
</import-control>
