<!-- Tells Maven what `make test-ogc` needs. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>pqcity</groupId>
  <artifactId>ogc-suite</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.opengis.cite</groupId>
      <artifactId>ets-sta10</artifactId>
      <version>1.5</version>
    </dependency>
  </dependencies>
</project>
