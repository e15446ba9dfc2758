import java.math.BigDecimal;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.LocalDate;

/** A line of the file, or a row of the table. It is mapped by hand, which is quicker than by reflection. */
record Price(
    LocalDate date, BigDecimal open, BigDecimal high, BigDecimal low, BigDecimal close, long volume,
    BigDecimal adjClose) {
  static final String HEADER = "date,open,high,low,close,volume,adj_close";
  static final String INSERT = "insert into prices values (?, ?, ?, ?, ?, ?, ?)";
  static final String SELECT = "select * from prices order by volume";

  /** The file's lines are padded with blanks. */
  static Price parse(String[] fields) {
    return new Price(
        LocalDate.parse(fields[0]), new BigDecimal(fields[1]), new BigDecimal(fields[2]),
        new BigDecimal(fields[3]), new BigDecimal(fields[4]), Long.parseLong(fields[5]),
        new BigDecimal(fields[6].strip()));
  }

  static Price read(ResultSet row) throws SQLException {
    return new Price(
        row.getObject(1, LocalDate.class), row.getBigDecimal(2), row.getBigDecimal(3), row.getBigDecimal(4),
        row.getBigDecimal(5), row.getLong(6), row.getBigDecimal(7));
  }

  void bind(PreparedStatement insert) throws SQLException {
    insert.setObject(1, date);
    insert.setBigDecimal(2, open);
    insert.setBigDecimal(3, high);
    insert.setBigDecimal(4, low);
    insert.setBigDecimal(5, close);
    insert.setLong(6, volume);
    insert.setBigDecimal(7, adjClose);
  }

  String line() {
    return date + "," + open + "," + high + "," + low + "," + close + "," + volume + "," + adjClose;
  }
}
