import java.nio.file.Files;

/** A load in chunks, each with a checkpoint, and no framework: an upper bound for the frameworks. */
final class Jdbc {
  public static void main(String[] args) throws Exception {
    var trial = Trial.of(args);
    trial.execute("create table checkpoint as select 0::bigint as rows_done");
    trial.time(rows -> load(trial, rows));
  }

  private static void load(Trial trial, int rows) throws Exception {
    try (var lines = Files.newBufferedReader(trial.file());
        var connection = trial.pool().getConnection();
        var insert = connection.prepareStatement(Price.INSERT);
        var checkpoint = connection.prepareStatement("update checkpoint set rows_done = ?")) {
      connection.setAutoCommit(false);
      lines.readLine(); // The header.
      for (int row = 1; row <= rows; row++) {
        Price.parse(lines.readLine().split(",")).bind(insert);
        insert.addBatch();
        if (row % Trial.CHUNK == 0 || row == rows) {
          insert.executeBatch();
          checkpoint.setLong(1, row);
          checkpoint.executeUpdate();
          connection.commit();
        }
      }
    }
  }
}
