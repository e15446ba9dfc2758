import jakarta.batch.api.AbstractBatchlet;
import jakarta.batch.api.BatchProperty;
import jakarta.batch.api.chunk.AbstractItemReader;
import jakarta.batch.api.chunk.AbstractItemWriter;
import jakarta.batch.runtime.BatchStatus;
import jakarta.enterprise.context.Dependent;
import jakarta.inject.Inject;
import jakarta.inject.Named;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.Serializable;
import java.io.Writer;
import java.nio.file.Files;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import javax.naming.InitialContext;
import javax.naming.spi.NamingManager;
import org.jberet.job.model.JobBuilder;
import org.jberet.job.model.Step;
import org.jberet.job.model.StepBuilder;
import org.jberet.operations.JobOperatorImpl;
import org.jberet.runtime.JobExecutionImpl;

/**
 * JBeret on Java SE, with its JDBC job repository. The readers and writers do the least that the
 * work needs: they store a position at each checkpoint, but have no code to restart from it.
 */
final class JBeret {
  private static Trial trial;

  public static void main(String[] args) throws Exception {
    trial = Trial.of(args);
    // The repository finds its pool by JNDI, for which Java SE has no provider.
    var names = new InitialContext(true) {
      @Override
      public Object lookup(String name) {
        return trial.pool();
      }
    };
    NamingManager.setInitialContextFactoryBuilder(environment -> ignored -> names);
    var operator = new JobOperatorImpl();
    trial.time(size -> runJob(operator, size));
  }

  private static void runJob(JobOperatorImpl operator, int size) throws InterruptedException {
    List<Step> steps = switch (trial.workload()) {
      case "load" -> List.of(chunks("lineReader", "rowWriter", size));
      case "export" -> List.of(chunks("rowReader", "lineWriter", size));
      case "steps" -> IntStream.rangeClosed(1, size).mapToObj(n -> insertStep(n, size)).toList();
      default -> List.of(partitions(size));
    };
    var job = new JobBuilder("job");
    steps.forEach(job::step);
    var execution = (JobExecutionImpl) operator.getJobExecution(operator.start(job.build(), new Properties()));
    execution.awaitTermination(30, TimeUnit.MINUTES);
    if (execution.getBatchStatus() != BatchStatus.COMPLETED) {
      throw new IllegalStateException("the job is " + execution.getBatchStatus());
    }
  }

  private static Properties number(Object value) {
    var properties = new Properties();
    properties.setProperty("n", value.toString());
    return properties;
  }

  private static Step chunks(String reader, String writer, int rows) {
    return new StepBuilder("chunks").reader(reader, number(rows)).writer(writer).itemCount(Trial.CHUNK).build();
  }

  private static Step insertStep(int n, int last) {
    return new StepBuilder("s" + n).batchlet("insert", number(n)).next(n < last ? "s" + (n + 1) : null).build();
  }

  private static Step partitions(int count) {
    var plan = IntStream.rangeClosed(1, count).mapToObj(JBeret::number).toList();
    return new StepBuilder("partitions")
        .batchlet("insert", number("#{partitionPlan['n']}"))
        .partitionPlan(count, Trial.THREADS, plan)
        .build();
  }

  @Named("insert")
  @Dependent
  static class Insert extends AbstractBatchlet {
    @Inject @BatchProperty String n;

    @Override
    public String process() throws SQLException {
      try (var connection = trial.pool().getConnection();
          var insert = connection.prepareStatement(Trial.INSERT_NUMBER)) {
        insert.setLong(1, Long.parseLong(n));
        insert.executeUpdate();
      }
      return null;
    }
  }

  /** Reads the first n prices. */
  abstract static class PriceReader extends AbstractItemReader {
    @Inject @BatchProperty int n;
    private int position;

    abstract Price next() throws Exception;

    @Override
    public Object readItem() throws Exception {
      return position++ < n ? next() : null;
    }

    @Override
    public Serializable checkpointInfo() {
      return position;
    }
  }

  @Named("lineReader")
  @Dependent
  static class LineReader extends PriceReader {
    private BufferedReader lines;

    @Override
    public void open(Serializable checkpoint) throws IOException {
      lines = Files.newBufferedReader(trial.file());
      lines.readLine(); // The header.
    }

    @Override
    Price next() throws IOException {
      return Price.parse(lines.readLine().split(","));
    }

    @Override
    public void close() throws IOException {
      lines.close();
    }
  }

  @Named("rowReader")
  @Dependent
  static class RowReader extends PriceReader {
    private Connection connection;
    private ResultSet rows;

    @Override
    public void open(Serializable checkpoint) throws SQLException {
      connection = trial.pool().getConnection();
      // PostgreSQL's driver heeds the fetch size only inside a transaction.
      connection.setAutoCommit(false);
      var query = connection.prepareStatement(Price.SELECT);
      query.setFetchSize(Trial.FETCH_SIZE);
      rows = query.executeQuery();
    }

    @Override
    Price next() throws SQLException {
      return rows.next() ? Price.read(rows) : null;
    }

    @Override
    public void close() throws SQLException {
      connection.close();
    }
  }

  @Named("rowWriter")
  @Dependent
  static class RowWriter extends AbstractItemWriter {
    @Override
    public void writeItems(List<Object> prices) throws SQLException {
      try (var connection = trial.pool().getConnection(); var insert = connection.prepareStatement(Price.INSERT)) {
        connection.setAutoCommit(false);
        for (Object price : prices) {
          ((Price) price).bind(insert);
          insert.addBatch();
        }
        insert.executeBatch();
        connection.commit();
      }
    }
  }

  @Named("lineWriter")
  @Dependent
  static class LineWriter extends AbstractItemWriter {
    private Writer lines;

    @Override
    public void open(Serializable checkpoint) throws IOException {
      lines = Files.newBufferedWriter(trial.file());
      lines.write(Price.HEADER + "\n");
    }

    @Override
    public void writeItems(List<Object> prices) throws IOException {
      for (Object price : prices) {
        lines.append(((Price) price).line()).append('\n');
      }
      lines.flush();
    }

    @Override
    public Serializable checkpointInfo() throws IOException {
      return Files.size(trial.file());
    }

    @Override
    public void close() throws IOException {
      lines.close();
    }
  }
}
