import com.zaxxer.hikari.HikariDataSource;
import java.net.URI;
import java.nio.file.Path;
import java.sql.SQLException;
import java.util.logging.Level;
import java.util.logging.Logger;
import javax.sql.DataSource;

/** One measurement of a Java peer: its arguments, its pool, its warm-up and its clock. */
record Trial(DataSource pool, String workload, int size, Path file) {
  static final int CHUNK = 1000;
  static final int FETCH_SIZE = 5000;
  static final int THREADS = 8;
  static final String INSERT_NUMBER = "insert into done values (?)";

  /** Does the workload for this many rows, steps or partitions. */
  interface Work {
    void run(int size) throws Exception;
  }

  static Trial of(String[] args) {
    Logger.getLogger("").setLevel(Level.WARNING);
    var file = args.length > 3 ? Path.of(args[3]) : null;
    return new Trial(openPool(URI.create(args[0])), args[1], Integer.parseInt(args[2]), file);
  }

  private static DataSource openPool(URI url) {
    var pool = new HikariDataSource();
    pool.setJdbcUrl("jdbc:postgresql://" + url.getRawAuthority().replaceFirst(".*@", "") + url.getRawPath());
    if (url.getUserInfo() != null) {
      String[] login = url.getUserInfo().split(":", 2);
      pool.setUsername(login[0]);
      pool.setPassword(login.length == 2 ? login[1] : null);
    }
    pool.addDataSourceProperty("reWriteBatchedInserts", "true");
    // A partition may hold one connection for its work and one for the job repository.
    pool.setMaximumPoolSize(2 * THREADS + 1);
    return pool;
  }

  void execute(String sql) throws SQLException {
    try (var connection = pool.getConnection(); var statement = connection.createStatement()) {
      statement.execute(sql);
    }
  }

  /** Does a fifth of the work for the JVM to compile it, then times all of it, and exits. */
  void time(Work work) {
    try {
      work.run(size / 5 + 1);
      if (!workload.equals("export")) {
        execute("truncate " + (workload.equals("load") ? "prices" : "done"));
      }
      long start = System.nanoTime();
      work.run(size);
      System.out.println("{\"per_second\":" + size * 1e9 / (System.nanoTime() - start) + "}");
      // The frameworks' idle threads would keep the JVM running, and Weld's shutdown prints a line.
      Runtime.getRuntime().halt(0);
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
  }
}
