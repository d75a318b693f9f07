import java.nio.charset.StandardCharsets;
import java.util.Scanner;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.retry.RetryNTimes;

/** For each line "PATH TEXT": prints the node's decompressed data, and writes TEXT there, compressed. */
public class Gzip {
    public static void main(String[] arguments) throws Exception {
        try (CuratorFramework curator = CuratorFrameworkFactory.newClient(arguments[0], new RetryNTimes(10, 100))) {
            curator.start();
            Scanner input = new Scanner(System.in, StandardCharsets.UTF_8);
            while (input.hasNextLine()) {
                String[] words = input.nextLine().split(" ", 2);
                byte[] found = curator.getData().decompressed().forPath(words[0]);
                curator.setData().compressed().forPath(words[0], words[1].getBytes(StandardCharsets.UTF_8));
                System.out.println(new String(found, StandardCharsets.UTF_8));
            }
        }
    }
}
