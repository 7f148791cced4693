<?xml version="1.0"?>
<!DOCTYPE module PUBLIC "-//Checkstyle//DTD Checkstyle Configuration 1.3//EN"
        "https://checkstyle.org/dtds/configuration_1_3.dtd">
<module name="Checker">
    <module name="FileLength">
        <property name="max" value="500"/>
    </module>
    <module name="FileTabCharacter"/>
    <module name="LineLength">
        <property name="max" value="120"/>
    </module>
    <module name="NewlineAtEndOfFile"/>
    <module name="RegexpSingleline">
        <property name="format" value="\s+$"/>
        <property name="message" value="Trailing whitespace"/>
    </module>
    <module name="TreeWalker">
        <module name="AvoidStarImport"/>
        <module name="ConstantName"/>
        <module name="CustomImportOrder">
            <property name="customImportOrderRules" value="STATIC###THIRD_PARTY_PACKAGE"/>
            <property name="sortImportsInGroupAlphabetically" value="true"/>
        </module>
        <module name="EmptyCatchBlock"/>
        <module name="EqualsHashCode"/>
        <module name="FallThrough"/>
        <module name="ImportControl">
            <property name="file" value="${layers}"/>
            <property name="path" value="java.core.src.main"/>
        </module>
        <module name="LeftCurly"/>
        <module name="MemberName"/>
        <module name="MethodLength">
            <property name="max" value="70"/>
        </module>
        <module name="MissingOverride"/>
        <module name="ModifierOrder"/>
        <module name="NeedBraces"/>
        <module name="OneStatementPerLine"/>
        <module name="OneTopLevelClass"/>
        <module name="RedundantImport"/>
        <module name="RightCurly"/>
        <module name="SimplifyBooleanExpression"/>
        <module name="StringLiteralEquality"/>
        <module name="TypeName"/>
        <module name="UnusedImports"/>
        <module name="UnusedLocalVariable"/>
        <module name="UpperEll"/>
        <module name="WhitespaceAfter"/>
    </module>
</module>
