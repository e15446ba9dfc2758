<?xml version="1.0" encoding="UTF-8"?>
<!--
  The same load in IBM's xJCL. Run it with

    rowcall run echo.xml -p lines=600000

  Each class is only a name: taskdefine.toml says what it is.
-->
<job name="echo-xjcl">
  <substitution-props>
    <prop name="lines" value="600000"/>
  </substitution-props>

  <checkpoint-algorithm name="every-thousand">
    <classname>com.ibm.wsspi.batch.checkpointalgorithms.recordbased</classname>
    <props>
      <prop name="recordcount" value="1000"/>
    </props>
  </checkpoint-algorithm>

  <results-algorithms>
    <results-algorithm name="highest">
      <classname>com.ibm.wsspi.batch.resultsalgorithms.jobsum</classname>
    </results-algorithm>
  </results-algorithms>

  <job-step name="generate">
    <exec executable="GENERATE"/>
    <results-ref name="highest"/>
    <props>
      <prop name="lines" value="${lines}"/>
    </props>
  </job-step>

  <job-step name="prepare">
    <classname>PREPARE</classname>
  </job-step>

  <job-step name="load">
    <classname>com.ibm.websphere.batch.devframework.steps.technologyadapters.GenericXDBatchStep</classname>
    <step-scheduling>
      <returncode-expression step="generate" operator="eq" value="0"/>
    </step-scheduling>
    <checkpoint-algorithm-ref name="every-thousand"/>
    <results-ref name="highest"/>
    <batch-data-streams>
      <bds>
        <logical-name>inputStream</logical-name>
        <impl-class>com.ibm.websphere.batch.devframework.datastreams.patterns.TextFileReader</impl-class>
        <props>
          <prop name="PATTERN_IMPL_CLASS" value="example.PriceLines"/>
          <prop name="FILENAME" value="prices.csv"/>
        </props>
      </bds>
      <bds>
        <logical-name>outputStream</logical-name>
        <impl-class>com.ibm.websphere.batch.devframework.datastreams.patterns.JDBCWriter</impl-class>
        <props>
          <prop name="PATTERN_IMPL_CLASS" value="example.PriceRows"/>
        </props>
      </bds>
    </batch-data-streams>
    <props>
      <prop name="BATCHRECORDPROCESSOR" value="example.Echo"/>
    </props>
  </job-step>

  <job-step name="count">
    <classname>COUNT</classname>
  </job-step>
</job>
