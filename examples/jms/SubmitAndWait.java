import javax.jms.Connection;
import javax.jms.JMSException;
import javax.jms.MessageConsumer;
import javax.jms.Session;
import javax.jms.TextMessage;
import org.apache.activemq.ActiveMQConnectionFactory;

/** Starts the annual report through ActiveMQ, and prints how it ended. */
public final class SubmitAndWait {
  private SubmitAndWait() {}

  /** Takes the broker's URL and a year. The login is in BROKER_USER and BROKER_PASSWORD. */
  public static void main(String[] args) throws JMSException {
    int year = Integer.parseInt(args[1]);
    String eventId = "annual-report-" + year;
    Connection connection =
        new ActiveMQConnectionFactory(args[0])
            .createConnection(System.getenv("BROKER_USER"), System.getenv("BROKER_PASSWORD"));
    String status;
    try {
      connection.start();
      Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
      String event =
          """
          {"eventid": "%s", "nodemapid": "annual-report", "params": {"year": %d}}"""
              .formatted(eventId, year);
      session
          .createProducer(session.createQueue("rowcall.events"))
          .send(session.createTextMessage(event));

      MessageConsumer outcomes =
          session.createConsumer(
              session.createQueue("rowcall.outcomes"), "JMSCorrelationID = '" + eventId + "'");
      TextMessage outcome = (TextMessage) outcomes.receive();
      System.out.println(outcome.getText());
      status = outcome.getStringProperty("status");
    } finally {
      connection.close();
    }
    System.exit("COMPLETED".equals(status) ? 0 : 1);
  }
}
