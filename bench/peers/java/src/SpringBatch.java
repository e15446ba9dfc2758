import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.stream.IntStream;
import org.springframework.batch.core.BatchStatus;
import org.springframework.batch.core.configuration.support.MapJobRegistry;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.job.parameters.JobParametersBuilder;
import org.springframework.batch.core.launch.support.TaskExecutorJobOperator;
import org.springframework.batch.core.repository.JobRepository;
import org.springframework.batch.core.repository.support.JdbcJobRepositoryFactoryBean;
import org.springframework.batch.core.step.Step;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.batch.core.step.tasklet.Tasklet;
import org.springframework.batch.infrastructure.item.ExecutionContext;
import org.springframework.batch.infrastructure.item.ItemReader;
import org.springframework.batch.infrastructure.item.ItemWriter;
import org.springframework.batch.infrastructure.item.database.builder.JdbcBatchItemWriterBuilder;
import org.springframework.batch.infrastructure.item.database.builder.JdbcCursorItemReaderBuilder;
import org.springframework.batch.infrastructure.item.file.builder.FlatFileItemReaderBuilder;
import org.springframework.batch.infrastructure.item.file.builder.FlatFileItemWriterBuilder;
import org.springframework.batch.infrastructure.repeat.RepeatStatus;
import org.springframework.core.io.ClassPathResource;
import org.springframework.core.io.FileSystemResource;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.init.ResourceDatabasePopulator;
import org.springframework.jdbc.support.JdbcTransactionManager;

/** Spring Batch with its JDBC job repository and its own readers and writers. */
final class SpringBatch {
  private final Trial trial;
  private final JdbcTemplate jdbc;
  private final JdbcTransactionManager transactions;
  private final JobRepository repository;
  private final TaskExecutorJobOperator operator = new TaskExecutorJobOperator();

  public static void main(String[] args) throws Exception {
    var trial = Trial.of(args);
    trial.time(new SpringBatch(trial)::runJob);
  }

  private SpringBatch(Trial trial) throws Exception {
    this.trial = trial;
    jdbc = new JdbcTemplate(trial.pool());
    transactions = new JdbcTransactionManager(trial.pool());
    var schema = new ClassPathResource("org/springframework/batch/core/schema-postgresql.sql");
    new ResourceDatabasePopulator(schema).execute(trial.pool());
    var factory = new JdbcJobRepositoryFactoryBean();
    factory.setDataSource(trial.pool());
    factory.setTransactionManager(transactions);
    factory.afterPropertiesSet();
    repository = factory.getObject();
    operator.setJobRepository(repository);
    operator.setJobRegistry(new MapJobRegistry());
    operator.afterPropertiesSet();
  }

  private void runJob(int size) throws Exception {
    List<Step> steps = switch (trial.workload()) {
      case "load" -> List.of(load(size));
      case "export" -> List.of(export(size));
      case "steps" -> IntStream.rangeClosed(1, size).mapToObj(this::insertStep).toList();
      default -> List.of(partitions(size));
    };
    var job = new JobBuilder("job", repository).start(steps.get(0));
    steps.stream().skip(1).forEach(job::next);
    var parameters = new JobParametersBuilder().addLong("time", System.nanoTime()).toJobParameters();
    var execution = operator.start(job.build(), parameters);
    if (execution.getStatus() != BatchStatus.COMPLETED) {
      throw new IllegalStateException(execution.toString());
    }
  }

  private Step load(int rows) {
    var reader = new FlatFileItemReaderBuilder<Price>()
        .name("lines")
        .resource(new FileSystemResource(trial.file()))
        .linesToSkip(1)
        .maxItemCount(rows)
        .delimited()
        .names(Price.HEADER.split(","))
        .fieldSetMapper(fields -> Price.parse(fields.getValues()));
    var writer = new JdbcBatchItemWriterBuilder<Price>()
        .dataSource(trial.pool())
        .sql(Price.INSERT)
        .itemPreparedStatementSetter(Price::bind);
    return chunks(reader.build(), writer.build());
  }

  private Step export(int rows) {
    // PostgreSQL's driver heeds the fetch size only inside a transaction.
    var reader = new JdbcCursorItemReaderBuilder<Price>()
        .name("rows")
        .dataSource(trial.pool())
        .sql(Price.SELECT)
        .connectionAutoCommit(false)
        .fetchSize(Trial.FETCH_SIZE)
        .verifyCursorPosition(false)
        .maxItemCount(rows)
        .rowMapper((row, number) -> Price.read(row));
    var writer = new FlatFileItemWriterBuilder<Price>()
        .name("lines")
        .resource(new FileSystemResource(trial.file()))
        .headerCallback(file -> file.write(Price.HEADER))
        .lineAggregator(Price::line);
    return chunks(reader.build(), writer.build());
  }

  private Step chunks(ItemReader<Price> reader, ItemWriter<Price> writer) {
    return new StepBuilder("chunks", repository)
        .<Price, Price>chunk(Trial.CHUNK)
        .transactionManager(transactions)
        .reader(reader)
        .writer(writer)
        .build();
  }

  private RepeatStatus insert(int number) {
    jdbc.update(Trial.INSERT_NUMBER, number);
    return RepeatStatus.FINISHED;
  }

  private Step tasklet(String name, Tasklet tasklet) {
    return new StepBuilder(name, repository).tasklet(tasklet, transactions).build();
  }

  private Step insertStep(int number) {
    return tasklet("s" + number, (contribution, chunk) -> insert(number));
  }

  private Step partitions(int count) {
    Tasklet worker =
        (contribution, chunk) -> insert(contribution.getStepExecution().getExecutionContext().getInt("n"));
    return new StepBuilder("manager", repository)
        .partitioner("worker", SpringBatch::numberedContexts)
        .gridSize(count)
        .step(tasklet("worker", worker))
        .taskExecutor(Executors.newFixedThreadPool(Trial.THREADS)::execute)
        .build();
  }

  private static Map<String, ExecutionContext> numberedContexts(int count) {
    var contexts = new HashMap<String, ExecutionContext>();
    for (int n = 1; n <= count; n++) {
      contexts.put("p" + n, new ExecutionContext(Map.of("n", n)));
    }
    return contexts;
  }
}
