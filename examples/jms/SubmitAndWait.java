import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Starts the annual report through ActiveMQ, and prints how it ended. */
public final class SubmitAndWait {
  private static final long PATIENCE_MILLIS = 600_000;

  private SubmitAndWait() {}

  /** Takes the broker's URL and a year. The login is in BROKER_USER and BROKER_PASSWORD. */
  public static void main(String[] args) throws JMSException {
    int year = Integer.parseInt(args[1]);
    String eventId = "annual-report-" + year;
    String event =
        """
        {"eventid": "%s", "nodemapid": "annual-report", "params": {"year": %d}}"""
            .formatted(eventId, year);
    Connection connection =
        new ActiveMQConnectionFactory(args[0])
            .createConnection(System.getenv("BROKER_USER"), System.getenv("BROKER_PASSWORD"));
    boolean completed = false;
    try {
      connection.start();
      Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
      // First, since a topic keeps nothing for those who come later.
      MessageConsumer outcomes =
          session.createConsumer(
              session.createTopic("rowcall.outcomes"), "JMSCorrelationID = '" + eventId + "'");
      session
          .createProducer(session.createQueue("rowcall.events"))
          .send(session.createTextMessage(event));

      if (outcomes.receive(PATIENCE_MILLIS) instanceof TextMessage outcome) {
        System.out.println(outcome.getText());
        completed = "COMPLETED".equals(outcome.getStringProperty("status"));
      } else {
        System.err.println("no outcome has come; see: rowcall status " + eventId);
      }
    } finally {
      connection.close();
    }
    System.exit(completed ? 0 : 1);
  }
}
