//! DIGEST-MD5 (RFC 2831), for authentication only.

use std::fmt;

use md5::{Digest, Md5};

use super::mechanism::{SaslChannel, SaslError, SaslMechanism};

/// ZooKeeper wants this, whatever its host's name.
const URI: &str = "zookeeper/zk-sasl-md5";

/// The DIGEST-MD5 mechanism, for servers whose JAAS file has a `DigestLoginModule`. Needs the feature `sasl`.
///
/// The password never travels, and the server must prove that it knows it too. Whoever records an exchange
/// can guess passwords against it, so use TLS on a network that you do not trust.
///
/// ```
/// use zk_client::{Client, DigestMd5};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let server = zk_testserver::TestServer::builder().sasl_user("billing", "secret").start().await?;
/// let login = DigestMd5::new("billing", "secret");
/// let client = Client::builder().connect_string(server.connect_string()).sasl(login).connect().await?;
/// assert!(client.who_am_i().await?.iter().any(|who| who.user == "billing"));
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct DigestMd5 {
    user: String,
    password: String,
}

impl DigestMd5 {
    /// Authenticates as `user`, which ACLs name with the scheme `sasl`.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: user.into(), password: password.into() }
    }

    /// The response to a challenge, and the `rspauth` that the server must then send.
    fn respond(
        &self,
        challenge: &Directives,
        uri: &str,
        cnonce: &str,
    ) -> Result<(String, String), SaslError> {
        let nonce = challenge.get("nonce").ok_or_else(|| unfit("has no nonce"))?;
        if challenge.get("algorithm") != Some("md5-sess") {
            return Err(unfit("does not offer md5-sess"));
        }
        if challenge.get("qop").is_some_and(|offer| offer.split(',').all(|qop| qop.trim() != "auth")) {
            return Err(unfit("demands a security layer"));
        }
        let (user, password, realm) =
            (&self.user, &self.password, challenge.get("realm").unwrap_or_default());
        let charset = match challenge.get("charset") {
            Some(_) => "charset=utf-8,",
            None if user.is_ascii() && password.is_ascii() => "",
            None => return Err(unfit("does not offer UTF-8, which these credentials need")),
        };

        let secret = Md5::digest([user, realm, password].map(hashed_form).join(&b':'));
        let session = hex_md5([&secret[..], format!(":{nonce}:{cnonce}").as_bytes()].concat());
        let proof = |method| {
            hex_md5(format!(
                "{session}:{nonce}:00000001:{cnonce}:auth:{}",
                hex_md5(format!("{method}:{uri}"))
            ))
        };
        let [user, realm, nonce] = [user, realm, nonce].map(escape);
        let response = format!(
            "{charset}username=\"{user}\",realm=\"{realm}\",nonce=\"{nonce}\",nc=00000001,cnonce=\"{cnonce}\",\
             digest-uri=\"{uri}\",response={},qop=auth",
            proof("AUTHENTICATE")
        );
        Ok((response, proof("")))
    }
}

impl SaslMechanism for DigestMd5 {
    async fn authenticate(&self, server: &mut SaslChannel<'_>) -> Result<(), SaslError> {
        let challenge = Directives::parse(&server.exchange("").await?.unwrap_or_default())?;
        // Never from the client's seed: a nonce that can be foreseen lets a server's proof be replayed.
        let cnonce = uuid::Uuid::new_v4().simple().to_string();
        let (response, expected) = self.respond(&challenge, URI, &cnonce)?;
        // A server with allowSaslFailedClients answers a wrong password with no token.
        let verdict = server.exchange(response).await?.ok_or_else(|| server.rejection())?;
        if Directives::parse(&verdict)?.get("rspauth") == Some(&expected) {
            return Ok(());
        }
        Err(SaslError::Rejected(format!(
            "the server {} did not prove that it knows the password",
            server.host()
        )))
    }
}

impl fmt::Debug for DigestMd5 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DigestMd5").field("user", &self.user).finish_non_exhaustive()
    }
}

fn unfit(problem: &str) -> SaslError {
    SaslError::Rejected(format!("the server's DIGEST-MD5 message {problem}"))
}

fn hex_md5(input: impl AsRef<[u8]>) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(input).into()))
}

/// The RFC hashes text as ISO 8859-1 where it fits, and as UTF-8 otherwise.
fn hashed_form(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

fn escape(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', "\\\"")
}

/// A message's `name=value` pairs.
struct Directives(Vec<(String, String)>);

impl Directives {
    fn parse(message: &[u8]) -> Result<Self, SaslError> {
        let mut characters = str::from_utf8(message).map_err(|_| unfit("is not text"))?.chars();
        let (mut pairs, mut pair, mut quoted) = (Vec::new(), String::new(), false);
        while let Some(character) = characters.next() {
            match character {
                '"' => quoted = !quoted,
                '\\' if quoted => pair.extend(characters.next()),
                ',' if !quoted => pairs.push(std::mem::take(&mut pair)),
                _ if quoted || !character.is_ascii_whitespace() => pair.push(character),
                _ => {}
            }
        }
        if quoted {
            return Err(unfit("has an open quote"));
        }
        pairs.push(pair);
        let split = pairs.iter().filter_map(|pair| pair.split_once('='));
        Ok(Self(split.map(|(name, value)| (name.to_ascii_lowercase(), value.to_owned())).collect()))
    }

    fn get(&self, wanted: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn respond(challenge: &str, uri: &str, cnonce: &str) -> Result<(String, String), SaslError> {
        DigestMd5::new("chris", "secret").respond(&Directives::parse(challenge.as_bytes())?, uri, cnonce)
    }

    #[test]
    fn both_examples_of_rfc_2831_come_out_as_printed() {
        for [service, nonce, cnonce, proof, rspauth] in [
            [
                "imap",
                "OA6MG9tEQGm2hh",
                "OA6MHXh6VqTrRk",
                "d388dad90d4bbd760a152321f2143af7",
                "ea40f60335c427b5527b84dbabcdfffd",
            ],
            [
                "acap",
                "OA9BSXrbuRhWay",
                "OA9BSuZWMSpW8m",
                "6084c6db3fede7352c551284490fd0fc",
                "2f0b3d7c3c2e486600ef710726aa2eae",
            ],
        ] {
            let (place, uri) = (
                format!(r#"realm="elwood.innosoft.com",nonce="{nonce}""#),
                format!("{service}/elwood.innosoft.com"),
            );
            let challenge = format!(r#"{place},qop="auth",algorithm=md5-sess,charset=utf-8"#);
            let response = format!(
                r#"charset=utf-8,username="chris",{place},nc=00000001,cnonce="{cnonce}",digest-uri="{uri}",response={proof},qop=auth"#
            );
            assert_eq!(respond(&challenge, &uri, cnonce).unwrap(), (response, rspauth.to_owned()));
        }
    }

    #[test]
    fn directives_may_have_spaces_capitals_escapes_and_quoted_commas() {
        let directives = Directives::parse(br#" Realm = "a \"b\", c" ,, nonce="x=y""#).unwrap();
        assert_eq!((directives.get("realm"), directives.get("nonce")), (Some(r#"a "b", c"#), Some("x=y")));
    }

    #[test]
    fn a_challenge_that_cannot_be_met_is_rejected_with_its_fault() {
        for (challenge, fault) in [
            ("algorithm=md5-sess", "no nonce"),
            ("nonce=1", "md5-sess"),
            (r#"nonce=1,algorithm=md5-sess,qop="auth-int,auth-conf""#, "security layer"),
            (r#"nonce="1"#, "open quote"),
        ] {
            let error = respond(challenge, URI, "c").unwrap_err();
            assert!(matches!(&error, SaslError::Rejected(text) if text.contains(fault)), "{error}");
        }
    }

    #[test]
    fn any_challenge_is_met_or_rejected() {
        let pieces = ["nonce=", "realm=", "qop=", "algorithm=md5-sess,", "auth", "é", "\"", "\\", ",", "="];
        let (mut random, mut met) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let challenge: String = (0..random.usize(..10)).filter_map(|_| random.choice(pieces)).collect();
            match respond(&challenge, URI, "c") {
                Ok(_) => met += 1,
                Err(error) => assert!(matches!(error, SaslError::Rejected(_)), "{challenge}"),
            }
        }
        assert!(met > 0);
    }
}
