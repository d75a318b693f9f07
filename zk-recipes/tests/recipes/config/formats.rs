use std::fmt::Debug;

use zk_recipes::format::{self, Decode, Text};

pub(super) fn assert_reads_as_saved<T: PartialEq + Debug>(format: impl Decode<T>, clean: &str, expected: T) {
    let windows = format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [clean.into(), format!("{clean}\n\n").into_bytes(), windows.into_bytes(), utf16] {
        assert_eq!(format.decode(&saved).unwrap().as_ref(), Some(&expected), "{saved:?}");
    }
}

#[test]
fn text_reads_as_editors_save_it() {
    assert_reads_as_saved(Text, " 8080 ", 8080_u16);
    assert_reads_as_saved(format::from_text(str::parse::<String>), " é\nb", " é\nb".to_owned());
}

#[test]
fn text_in_another_encoding_is_refused() {
    for data in [&b"caf\xe9"[..], b"a\0b\0"] {
        assert!(Decode::<String>::decode(&Text, data).unwrap_err().to_string().contains("not UTF-8"));
    }
}

#[test]
fn binary_data_is_named_and_is_not_told_to_be_saved_as_text() {
    for (data, name) in [
        (&b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x33\x04\0\xb7\xef\xdc\x83\x01\0\0\0"[..], "gzip"),
        (b"\x28\xb5\x2f\xfd\x04\x58\x09\0\0\x31", "zstd"),
        (b"\xac\xed\0\x05\x74\0\x011", "Java object"),
    ] {
        let error = Decode::<u32>::decode(&Text, data).unwrap_err().to_string();
        assert!(error.contains(name) && !error.contains("UTF-8"), "{error}");
    }
    let error = Decode::<String>::decode(&Text, b"a\r\ncaf\xe9").unwrap_err();
    assert_eq!(error.to_string(), "the value is not UTF-8 text at line 2; save it as UTF-8");
}

#[cfg(feature = "json")]
#[test]
fn json_reads_as_editors_save_it_and_errors_name_the_line() {
    assert_reads_as_saved(format::Json, "[\n1,\n2\n]", vec![1, 2]);
    let error = Decode::<Vec<u32>>::decode(&format::Json, b"[\r\n1,\r\n// two]").unwrap_err();
    assert!(error.to_string().ends_with("line 3 column 1; JSON has no comments"), "{error}");
}

#[cfg(feature = "toml")]
#[test]
fn toml_reads_as_editors_save_it_and_errors_name_the_line_without_quoting_it() {
    type Table = std::collections::BTreeMap<String, String>;
    assert_reads_as_saved(format::Toml, "a = '''x\ny'''", Table::from([("a".into(), "x\ny".into())]));
    let error =
        Decode::<Table>::decode(&format::Toml, b"a = 'x'\npassword = 'hunter2").unwrap_err().to_string();
    assert!(error.contains("line 2") && !error.contains("hunter2"), "{error}");
}

#[cfg(all(feature = "json", feature = "toml"))]
#[test]
fn a_value_of_the_wrong_type_is_not_quoted() {
    fn causes<T: serde::de::DeserializeOwned + Debug>(json: &str, toml: &str) -> [String; 2] {
        let (json, toml) = (format!("{{\"key\": {json}}}"), format!("key = {toml}"));
        let results: [Result<Option<std::collections::BTreeMap<String, T>>, _>; 2] =
            [format::Json.decode(json.as_bytes()), format::Toml.decode(toml.as_bytes())];
        results.map(|result| result.unwrap_err().to_string())
    }
    let tricky = r#""`, expected 4711""#;
    for (causes, start) in [
        (causes::<u32>(tricky, tricky), "invalid type: string, expected u32 at line 1"),
        (causes::<String>("4711", "4711"), "invalid type: integer, expected a string at line 1"),
        (causes::<u8>("4711", "4711"), "invalid value: integer, expected u8 at line 1"),
        (causes::<Result<u8, u8>>(r#"{"4711": 1}"#, "{ 4711 = 1 }"), "unknown variant, expected `Ok` or"),
    ] {
        assert!(causes.iter().all(|cause| cause.starts_with(start) && !cause.contains("4711")), "{causes:?}");
    }
}

#[cfg(feature = "toml")]
#[test]
fn a_toml_table_without_entries_reads_back() {
    let table = std::collections::BTreeMap::<String, u32>::new();
    let data = format::Encode::encode(&format::Toml, &table).unwrap();
    assert_eq!(format::Toml.decode(&data).unwrap(), Some(table));
}
