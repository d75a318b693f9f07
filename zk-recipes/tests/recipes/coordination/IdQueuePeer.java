import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.concurrent.*;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.queue.*;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryNTimes;

/** Runs one call of Curator's DistributedIdQueue at /jobs for each line of input, and prints its result. */
public class IdQueuePeer {
    static CuratorFramework client;

    public static void main(String[] args) throws Exception {
        client = CuratorFrameworkFactory.builder()
                .connectString(args[0]).namespace(args[1]).retryPolicy(new RetryNTimes(10, 100)).build();
        client.start();
        DistributedIdQueue<String> producer = start(null);
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            String[] words = line.split(" ");
            switch (words[0]) {
                case "put" -> {
                    producer.put(words[1], words[2]);
                    System.out.println("ok");
                }
                case "remove" -> System.out.println(producer.remove(words[1]));
                case "consume" -> System.out.println(consume(Integer.parseInt(words[1])));
                default -> throw new IllegalArgumentException(line);
            }
        }
        System.exit(0);
    }

    static List<String> consume(int count) throws Exception {
        BlockingQueue<String> consumed = new LinkedBlockingQueue<>();
        start(new QueueConsumer<String>() {
            public void consumeMessage(String item) { consumed.add(item); }
            public void stateChanged(CuratorFramework client, ConnectionState state) {}
        });
        List<String> items = new ArrayList<>();
        while (items.size() < count) items.add(consumed.take());
        return items;
    }

    static DistributedIdQueue<String> start(QueueConsumer<String> consumer) throws Exception {
        QueueSerializer<String> serializer = new QueueSerializer<>() {
            public byte[] serialize(String item) { return item.getBytes(StandardCharsets.UTF_8); }
            public String deserialize(byte[] data) { return new String(data, StandardCharsets.UTF_8); }
        };
        DistributedIdQueue<String> queue = QueueBuilder.builder(client, consumer, serializer, "/jobs")
                .lockPath("/jobs-locks").putInBackground(false).buildIdQueue();
        queue.start();
        return queue;
    }
}
