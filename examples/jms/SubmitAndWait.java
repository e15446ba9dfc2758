import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Starts the annual report through ActiveMQ, and prints how it ended. */
public final class SubmitAndWait {
  private static final long PATIENCE_MILLIS = 600_000;
  private static final String SUBSCRIPTION = "outcome";

  private SubmitAndWait() {}

  /** Takes the broker's URL and a year. The login is in BROKER_USER and BROKER_PASSWORD. */
  public static void main(String[] args) throws JMSException {
    int year = Integer.parseInt(args[1]);
    String eventId = "annual-report-" + year;
    String event =
        """
        {"eventid": "%s", "nodemapid": "annual-report", "params": {"year": %d}}"""
            .formatted(eventId, year);
    // The failover transport connects again when the broker has been away.
    String url =
        args[0].startsWith("failover:")
            ? args[0]
            : "failover:(" + args[0] + ")?startupMaxReconnectAttempts=5";
    Connection connection =
        new ActiveMQConnectionFactory(url)
            .createConnection(System.getenv("BROKER_USER"), System.getenv("BROKER_PASSWORD"));
    boolean completed = false;
    try {
      connection.setClientID("submit-and-wait-" + eventId);
      connection.start();
      Session session = connection.createSession(false, Session.CLIENT_ACKNOWLEDGE);
      // Subscribe before submitting, and durably: the broker then keeps the outcome while this
      // program is disconnected or has ended, and across its own restart.
      MessageConsumer outcomes =
          session.createDurableSubscriber(
              session.createTopic("rowcall.outcomes"),
              SUBSCRIPTION,
              "JMSCorrelationID = '" + eventId + "'",
              false);
      session
          .createProducer(session.createQueue("rowcall.events"))
          .send(session.createTextMessage(event));

      if (outcomes.receive(PATIENCE_MILLIS) instanceof TextMessage outcome) {
        System.out.println(outcome.getText());
        completed = "COMPLETED".equals(outcome.getStringProperty("status"));
        outcome.acknowledge();
        outcomes.close();
        session.unsubscribe(SUBSCRIPTION);
      } else {
        System.err.println("no outcome yet; run this again to wait on, or see: rowcall status " + eventId);
      }
    } finally {
      connection.close();
    }
    System.exit(completed ? 0 : 1);
  }
}
