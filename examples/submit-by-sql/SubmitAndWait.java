import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;

/**
 * Submits an event in a transaction of the application's, and waits for its end. It works on
 * PostgreSQL, MySQL and MariaDB.
 *
 * <pre>
 * java -cp postgresql.jar SubmitAndWait.java 'jdbc:postgresql://db/batch?user=app' \
 *     RPT2025 annual-report year=2025
 * </pre>
 */
public final class SubmitAndWait {
  private static final int MYSQL_DUPLICATE_KEY = 1062;

  record Outcome(String status, String message, String outputs) {}

  /** Returns false if the id was submitted before. The transaction stays usable. */
  static boolean submit(Connection db, String eventid, String map, String params)
      throws SQLException {
    var sql = "INSERT INTO bt_events (eventid, nodemapid, params) VALUES (?, ?, ?)";
    // On PostgreSQL any error aborts the transaction. On MySQL and MariaDB this one does not.
    if (db.getMetaData().getDatabaseProductName().equals("PostgreSQL")) {
      sql += " ON CONFLICT DO NOTHING";
    }
    try (var insert = db.prepareStatement(sql)) {
      insert.setString(1, eventid);
      insert.setString(2, map);
      insert.setString(3, params);
      return insert.executeUpdate() == 1;
    } catch (SQLException error) {
      if (error.getErrorCode() == MYSQL_DUPLICATE_KEY) {
        return false;
      }
      throw error;
    }
  }

  /** Needs auto-commit: inside one transaction, MySQL would show the same rows for ever. */
  static Outcome await(Connection db, String eventid) throws SQLException, InterruptedException {
    var sql =
        "SELECT status, message, outputs FROM bt_eventsrunlog"
            + " WHERE eventid = ? AND status NOT IN ('RUNNING', 'SUSPENDED')";
    try (var query = db.prepareStatement(sql)) {
      query.setString(1, eventid);
      while (true) {
        try (var row = query.executeQuery()) {
          if (row.next()) {
            return new Outcome(row.getString(1), row.getString(2), row.getString(3));
          }
        }
        Thread.sleep(500);
      }
    }
  }

  public static void main(String[] args) throws SQLException, InterruptedException {
    var eventid = args[1];
    Outcome outcome;
    try (var db = DriverManager.getConnection(args[0])) {
      db.setAutoCommit(false);
      if (!submit(db, eventid, args[2], args[3])) {
        System.out.println(eventid + " was submitted before");
      }
      // The application's own change.
      try (var own = db.prepareStatement("INSERT INTO requests (eventid) VALUES (?)")) {
        own.setString(1, eventid);
        own.executeUpdate();
      }
      db.commit();
      db.setAutoCommit(true);
      outcome = await(db, eventid);
    }
    var completed = outcome.status().equals("COMPLETED");
    System.out.println(outcome.status() + " " + (completed ? outcome.outputs() : outcome.message()));
    System.exit(completed ? 0 : 1);
  }
}
