import java.math.BigDecimal;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.time.LocalDate;
import java.util.Properties;

/** A chunked, checkpointed load with no framework: an upper bound for Spring Batch. */
public class Load {
  static final int CHUNK = 1000;
  static final int WARM_UP_ROWS = 100_000;

  public static void main(String[] args) throws Exception {
    var csv = Path.of(args[1]);
    try (var db = connect(URI.create(args[0])); var sql = db.createStatement()) {
      db.setAutoCommit(false);
      sql.execute("create table checkpoint as select 0::bigint as rows_done");
      load(db, csv, WARM_UP_ROWS);
      sql.execute("truncate prices");
      db.commit();

      long start = System.nanoTime();
      load(db, csv, Long.MAX_VALUE);
      long nanos = System.nanoTime() - start;
      System.out.println("{\"per_second\":" + Long.parseLong(args[2]) * 1e9 / nanos + "}");
    }
  }

  static void load(Connection db, Path csv, long limit) throws Exception {
    try (var lines = Files.newBufferedReader(csv);
        var insert = db.prepareStatement("insert into prices values (?, ?, ?, ?, ?, ?, ?)");
        var checkpoint = db.prepareStatement("update checkpoint set rows_done = ?")) {
      lines.readLine(); // The header.
      String line = lines.readLine();
      for (long rows = 0; line != null && rows < limit; ) {
        for (int i = 0; i < CHUNK && line != null; i++, rows++, line = lines.readLine()) {
          String[] fields = line.strip().split(",");
          insert.setObject(1, LocalDate.parse(fields[0]));
          for (int f = 1; f <= 4; f++) {
            insert.setBigDecimal(f + 1, new BigDecimal(fields[f]));
          }
          insert.setLong(6, Long.parseLong(fields[5]));
          insert.setBigDecimal(7, new BigDecimal(fields[6]));
          insert.addBatch();
        }
        insert.executeBatch();
        checkpoint.setLong(1, rows);
        checkpoint.executeUpdate();
        db.commit();
      }
    }
  }

  static Connection connect(URI url) throws Exception {
    var settings = new Properties();
    settings.setProperty("reWriteBatchedInserts", "true");
    if (url.getUserInfo() != null) {
      String[] login = url.getUserInfo().split(":", 2);
      settings.setProperty("user", login[0]);
      if (login.length == 2) {
        settings.setProperty("password", login[1]);
      }
    }
    String address = url.getRawAuthority().replaceFirst(".*@", "") + url.getRawPath();
    String query = url.getRawQuery() == null ? "" : "?" + url.getRawQuery();
    return DriverManager.getConnection("jdbc:postgresql://" + address + query, settings);
  }
}
