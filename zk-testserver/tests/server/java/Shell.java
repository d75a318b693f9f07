import java.util.Map;
import javax.security.auth.login.*;

/** Runs the main class of zkCli.sh, logged in with SASL as bob. */
public class Shell {
    public static void main(String[] arguments) throws Exception {
        Configuration.setConfiguration(new Configuration() {
            @Override
            public AppConfigurationEntry[] getAppConfigurationEntry(String name) {
                return new AppConfigurationEntry[] {new AppConfigurationEntry(
                    "org.apache.zookeeper.server.auth.DigestLoginModule",
                    AppConfigurationEntry.LoginModuleControlFlag.REQUIRED,
                    Map.of("username", "bob", "password", "pässword"))};
            }
        });
        // The 3.9.5 client refuses DIGEST-MD5 by default.
        System.setProperty("zookeeper.fips-mode", "false");
        System.setErr(System.out);
        org.apache.zookeeper.ZooKeeperMain.main(arguments);
    }
}
