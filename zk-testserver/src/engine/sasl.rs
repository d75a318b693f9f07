//! The server's side of SASL DIGEST-MD5 (RFC 2831), with authentication only.

use std::collections::BTreeMap;

use md5::{Digest, Md5};
use zk_proto::{ErrorCode, Response, Secret};

use super::Outcome;
use super::connection::Connection;

const REALM: &str = "zk-sasl-md5";
const URI: &str = "zookeeper/zk-sasl-md5";

/// Answers one token: the first with a challenge, the second with the verdict.
pub(super) fn step(
    conn: &mut Connection,
    token: &[u8],
    users: &BTreeMap<String, Secret>,
    random: &mut fastrand::Rng,
) -> Outcome {
    if users.is_empty() {
        return Ok(Response::Sasl(None));
    }
    let answer = match conn.sasl_nonce.take() {
        None => {
            let nonce = conn.sasl_nonce.insert((0..40).map(|_| random.alphanumeric()).collect());
            format!(r#"realm="{REALM}",nonce="{nonce}",charset=utf-8,algorithm=md5-sess"#)
        }
        Some(nonce) => {
            let (user, proof) = verify(token, &nonce, users).ok_or(ErrorCode::AuthFailed)?;
            conn.credentials.add("sasl", user)?;
            format!("rspauth={proof}")
        }
    };
    Ok(Response::Sasl(Some(Secret(answer.into()))))
}

/// The user who has proved their password, and the server's proof of knowing it too.
fn verify(token: &[u8], nonce: &str, users: &BTreeMap<String, Secret>) -> Option<(String, String)> {
    let mut fields = directives(&String::from_utf8_lossy(token));
    let user = fields.remove("username")?;
    let cnonce = fields.remove("cnonce")?;
    let password = String::from_utf8_lossy(&users.get(&user)?.0);
    let secret = Md5::digest([latin1(&user), REALM.into(), latin1(&password)].join(&b':'));
    let mut key_parts = vec![&secret[..], nonce.as_bytes(), cnonce.as_bytes()];
    key_parts.extend(fields.get("authzid").map(String::as_bytes));
    let key = hex_md5(key_parts.join(&b':'));
    let proof = |method| {
        hex_md5(format!("{key}:{nonce}:00000001:{cnonce}:auth:{}", hex_md5(format!("{method}:{URI}"))))
    };
    (*fields.get("response")? == proof("AUTHENTICATE")).then(|| (user, proof("")))
}

fn hex_md5(bytes: impl AsRef<[u8]>) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()))
}

/// The RFC hashes a name or password as ISO 8859-1 whenever it fits that.
fn latin1(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

/// Reads `name=value,name="quoted \" value"`.
fn directives(text: &str) -> BTreeMap<String, String> {
    let mut parts = Vec::new();
    let mut part = String::new();
    let mut quoted = false;
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => quoted = !quoted,
            '\\' if quoted => part.extend(characters.next()),
            ',' if !quoted => parts.push(std::mem::take(&mut part)),
            _ if character.is_ascii_whitespace() && !quoted => {}
            _ => part.push(character),
        }
    }
    parts.push(part);
    let pairs = parts.iter().filter_map(|part| part.split_once('='));
    pairs.map(|(name, value)| (name.to_ascii_lowercase(), value.to_owned())).collect()
}
