//! YAML and properties: how their keys and text fill types.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zk_recipes::format::{Decode, Encode, Properties, Yaml};

use super::formats::assert_reads_as_saved;

type Map<T> = BTreeMap<String, T>;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Settings {
    name: String,
    debug: bool,
    ratio: f32,
    limit: Option<u16>,
    mode: Mode,
    ports: Vec<u16>,
    db: Database,
    replicas: Vec<Database>,
    levels: Map<String>,
    shards: Map<Database>,
    groups: Map<Vec<String>>,
    #[serde(rename = "zookeeper.connect")]
    connect: Option<String>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Database {
    host: String,
    pool_size: u32,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
enum Mode {
    #[default]
    Normal,
    ReadOnly,
    Limited {
        rate: u32,
    },
}

fn database(host: &str, pool_size: u32) -> Database {
    Database { host: host.into(), pool_size }
}

fn expected() -> Settings {
    Settings {
        name: "café 😀".into(),
        debug: true,
        ratio: 0.1,
        limit: None,
        mode: Mode::ReadOnly,
        ports: vec![80, 443],
        db: database("1.10", 20),
        replicas: vec![database("007", 1), database("no", 0)],
        levels: Map::from([
            ("com.example".into(), "debug".into()),
            ("com.example.Main".into(), "true".into()),
        ]),
        shards: Map::from([("eu".into(), database("db2", 2)), ("db3.example.com".into(), database("", 3))]),
        groups: Map::from([("a".into(), vec!["x".into(), "y".into()])]),
        connect: Some("zk1:2181,zk2:2181".into()),
    }
}

fn read<T>(format: impl Decode<T>, text: &str) -> T {
    format.decode(text.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{text}")).unwrap()
}

fn error<T: Debug>(format: impl Decode<T>, text: &str) -> String {
    format.decode(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn properties_fill_nested_typed_fields_as_people_save_them() {
    let text = "# saved in C:\\users\\ops\n! the shop\nname = caf\\u00e9 \\uD83D\\uDE00\n\tdebug:\tYes\nratio\u{a0} 0.1 \n\
        limit=\nmode=READ_ONLY\nports=80, \\\n    443\n\ndb=unused\ndb.host=1.10\ndb.pool-size=10\ndb.poolSize=20\n\
        \t# indented\nreplicas[1].host=no\nreplicas[0].host=007\nreplicas[0].pool_size=1\n\
        levels.com.example=debug\nlevels.com.example.Main=true\nshards.eu.host=db2\nshards.eu.pool_size=2\n\
        shards[db3.example.com].pool_size=3\ngroups.a[0]=x\ngroups.a[1]=y\nunknown.key=1\n\
        zookeeper.connect=zk1\\:2181,zk2:2181";
    assert_reads_as_saved(Properties, text, expected());
}

#[test]
fn yaml_fills_nested_typed_fields_as_people_save_it() {
    let text = "---\n# the shop\nname: \"caf\\u00e9 😀\"\ndebug:\ton # a comment\nratio: '0.1'\nlimit: ~\n\
        mode: read-only\nports: [0x50, \"443\"]\ndb:\n  host: 1.10\ndb.pool-size: 20\n\
        base: &base\n  host: 007\n  pool_size: 5\nreplicas:\n  - <<: *base\n    pool_size: 1\n  - host: no\n\
        levels:\n  com.example: debug\n  com.example.Main: true\nshards.eu.host: db2\nshards.eu.pool_size: 2\n\
        shards:\n  db3.example.com:\n    pool_size: 3\ngroups: {a: [x, y]}\nzookeeper.connect: zk1:2181,zk2:2181";
    assert_reads_as_saved(Yaml, text, expected());
}

fn assert_round_trips<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    let yaml = String::from_utf8(Yaml.encode(value).unwrap()).unwrap();
    assert_eq!(&read::<T>(Yaml, &yaml), value, "{yaml}");
    let properties = String::from_utf8(Properties.encode(value).unwrap()).unwrap();
    assert!(properties.is_ascii());
    assert_eq!(&read::<T>(Properties, &properties), value, "{properties}");
}

#[test]
fn what_is_written_reads_back() {
    assert_round_trips(&expected());
    assert_round_trips(&Settings::default());
    assert_round_trips(&Settings {
        mode: Mode::Limited { rate: 5 },
        connect: Some(String::new()),
        ..expected()
    });
    assert_round_trips(&Map::<u32>::new());
    assert_round_trips(&BTreeMap::from([(1_u8, u64::MAX)]));
    let mut random = fastrand::Rng::with_seed(1);
    let pieces =
        ["a", "0", ".", ",", " ", "\t", "\n", "\r", "\\", "#", ": ", "=", "é", "😀", "null", "'", "\"", "-"];
    let mut text = || (0..random.usize(..5)).map(|_| random.choice(pieces).unwrap()).collect::<String>();
    for _ in 0..200 {
        assert_round_trips(&Map::from([(text(), text()), (text(), text())]));
        assert_round_trips(&Map::from([(text(), vec![text(), text()])]));
    }
    let written = Properties.encode(&json!({"db": {"hosts": ["é"], "port": 1}})).unwrap();
    assert_eq!(written, b"db.hosts[0]=\\u00E9\ndb.port=1\n");
    assert!(Properties.encode(&[1, 2]).is_err());
}

#[test]
fn a_type_that_takes_anything_gets_what_was_meant() {
    let flat = "db.port=5432\ndb.id=007\nhosts[0]=a\nratio=1.5\non=true";
    let nested = json!({"db": {"port": 5432, "id": "007"}, "hosts": ["a"], "ratio": 1.5, "on": true});
    assert_eq!(read::<Value>(Properties, flat), nested);
    assert_eq!(read::<Map<String>>(Properties, flat)["hosts[0]"], "a");
    assert_eq!(read::<Value>(Yaml, "a.example.com: ['1', 1, no]"), json!({"a.example.com": ["1", 1, "no"]}));

    #[derive(Debug, PartialEq, Deserialize)]
    struct Outer {
        #[serde(flatten)]
        inner: Inner,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Inner {
        db: Database,
    }
    let expected = Outer { inner: Inner { db: database("db1", 2) } };
    assert_eq!(read::<Outer>(Properties, "db.host=db1\ndb.pool_size=2"), expected);
    assert_eq!(read::<Outer>(Yaml, "db.host: db1\ndb.pool_size: 2"), expected);
}

#[test]
fn errors_name_the_key_and_the_line_but_never_the_value() {
    for (text, expected) in [
        ("name=a\ndb.pool-size=hunter2", "invalid value: text, expected u32 in `db.pool_size` at line 2"),
        ("limit=471100", "invalid value: integer, expected u16 in `limit` at line 1"),
        ("limit=1.5", "invalid value: text, expected u16 in `limit` at line 1"),
        ("limit='1'", "invalid value: text with quotes around it, expected u16 in `limit` at line 1"),
        ("debug=hunter2", "invalid value: text, expected true or false in `debug` at line 1"),
        ("db=hunter2", "invalid type: text, expected struct Database in `db` at line 1"),
        ("name.first=hunter2", "invalid type: table, expected a string in `name` at line 1"),
        (
            "mode=hunter2",
            "unknown variant, expected one of `Normal`, `ReadOnly`, `Limited` in `mode` at line 1",
        ),
        ("\nports[4000000000]=1", "the list lacks item 0 in `ports` at line 2"),
        ("\nname=C:\\hunter2", r"unknown escape at line 2; write a backslash as \\"),
    ] {
        assert_eq!(error::<Settings>(Properties, text), expected);
    }
    for (text, line) in [
        ("name: a\ndb:\n  pool_size: hunter2", "line 3"),
        ("db:\n\thost: hunter2", "line 2"),
        ("name: a\nname: hunter2", "line 2"),
        ("\nname: *hunter2", "line 2"),
        ("\nname: @hunter2", "line 2"),
        ("\nname: !!int hunter2", "line 2"),
        ("\nname: !hunter2", "line 2"),
        ("\nname: \"hunter2", "line 2"),
        ("name:\u{a0}hunter2\ndebug: true", "line 1 has a no-break space"),
        ("name: a\n---\nname: hunter2", "line"),
    ] {
        let error = error::<Settings>(Yaml, text);
        assert!(error.contains(line) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn deep_nesting_and_aliases_that_expand_without_bound_are_refused() {
    let block: String = (0..1000).map(|depth| format!("{}a:\n", " ".repeat(depth))).collect();
    let dotted = format!("{}a: 1", "a.".repeat(100_000));
    for error in [
        error::<Value>(Yaml, &block),
        error::<Value>(Yaml, &"[".repeat(100_000)),
        error::<Value>(Yaml, &"- ".repeat(100_000)),
        error::<Settings>(Properties, &dotted),
    ] {
        assert!(error.contains("nested more than 32 levels"), "{error}");
    }
    let deepest = format!("{}1{}", "[".repeat(32), "]".repeat(32));
    assert_eq!(read::<Value>(Yaml, &deepest).to_string(), deepest);

    let mut laughs = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        laughs += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9));
    }
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(40_000));
    for text in [laughs, wide] {
        let error = error::<Settings>(Yaml, &text);
        assert!(error.contains("alias"), "{error}");
    }
}
