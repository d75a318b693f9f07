//! ZooKeeper's rules for paths.

use proptest::prelude::*;
use proptest::sample::select;
use zk_proto::{PathError, ZkPath, path};

use crate::strategies::seeded;

/// The rule as Java applies it, to UTF-16 units.
fn java_accepts(text: &str) -> bool {
    let banned = |unit| matches!(unit, 0..=0x1f | 0x7f..=0x9f | 0xd800..=0xf8ff | 0xfff0..);
    let named = |rest: &str| rest.split('/').all(|name| !["", ".", ".."].contains(&name));
    text == "/" || (text.strip_prefix('/').is_some_and(named) && !text.encode_utf16().any(banned))
}

fn near_paths() -> impl Strategy<Value = String> {
    let pieces = select(vec!["/", "/", "/a", "/a", "/é", ".", "..", "b", " ", "\n", "😀"]);
    proptest::collection::vec(pieces, 0..6).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn validation_agrees_with_java(text in near_paths()) {
        prop_assert_eq!(path::validate(&text).is_ok(), java_accepts(&text));
        prop_assert_eq!(path::validate_sequential(&text).is_ok(), java_accepts(&format!("{text}0")));
    }

    #[test]
    fn a_path_is_its_parent_and_its_name(text in near_paths()) {
        if let Ok(whole) = ZkPath::new(text) && let Some(parent) = whole.parent() {
            prop_assert_eq!(parent.join(whole.name()), Ok(whole.clone()));
            prop_assert_eq!(path::relative_to(&whole, &parent).map(|rest| &rest[1..]), Some(whole.name()));
            prop_assert_eq!(path::ancestors(&whole).count(), whole.matches('/').count());
        }
    }

    #[test]
    fn a_joined_name_is_always_a_direct_child(name in near_paths()) {
        if let Ok(child) = ZkPath::new("/top").unwrap().join(&name) {
            prop_assert!(java_accepts(&child));
            prop_assert_eq!(path::split(&child), ("/top", name.as_str()));
        }
    }
}

#[test]
fn the_banned_characters_are_those_of_java() {
    for character in ('\0'..='\u{10100}').chain([char::MAX]) {
        let text = format!("/a{character}b");
        assert_eq!(path::validate(&text).is_ok(), java_accepts(&text), "{character:?}");
    }
}

#[test]
fn an_error_names_the_cause_and_counts_characters() {
    for (text, error) in [
        ("", PathError::Empty),
        ("a/b", PathError::Relative),
        ("/a/", PathError::TrailingSlash),
        ("/é//b", PathError::EmptySegment(4)),
        ("/é/../b", PathError::DotSegment(4)),
        ("/é😀", PathError::Character { character: '😀', position: 3 }),
    ] {
        assert_eq!(path::validate(text), Err(error));
    }
    assert_eq!(path::validate_name("é/b"), Err(PathError::SlashInName(2)));
}

#[test]
fn a_root_covers_only_whole_segments() {
    let seen = ["/app", "/app/x", "/apple", "/"].map(|path| path::relative_to(path, "/app"));
    assert_eq!(seen, [Some("/"), Some("/x"), None, None]);
}
