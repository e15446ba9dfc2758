<?xml version="1.0" encoding="UTF-8"?>
<!--
  Writes the overdue invoices to a file and, if there are any, uploads it. It needs no Rust:

    ARCHIVE_URL=http://localhost:8080 rowcall run overdue.xml -p days=30
-->
<job id="overdue" xmlns="https://jakarta.ee/xml/ns/jakartaee" version="2.0">
  <properties>
    <property name="days" value="#{jobParameters['days']}?:30;"/>
    <property name="report" value="overdue-#{jobProperties['days']}.csv"/>
  </properties>

  <step id="prepare" next="export">
    <batchlet ref="sampleInvoices"/>
  </step>

  <step id="export" next="any">
    <chunk item-count="2">
      <reader ref="overdueInvoices">
        <properties>
          <property name="days" value="#{jobProperties['days']}"/>
        </properties>
      </reader>
      <writer ref="reportFile">
        <properties>
          <property name="report" value="#{jobProperties['report']}"/>
        </properties>
      </writer>
    </chunk>
  </step>

  <decision id="any" ref="anyRows">
    <end on="EMPTY"/>
    <next on="*" to="upload"/>
  </decision>

  <step id="upload">
    <batchlet ref="upload">
      <properties>
        <property name="report" value="#{jobProperties['report']}"/>
      </properties>
    </batchlet>
    <end on="COMPLETED" exit-status="UPLOADED"/>
  </step>
</job>
