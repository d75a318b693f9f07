//! Numbers as people write them in flags.

/// Reads a size such as `4096`, `512K`, `2MiB` or `0xfffff`. Units count in powers of 1,024.
pub(crate) fn size(text: &str) -> Result<usize, String> {
    let bytes = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => parse_size::Config::new().with_binary().parse_size(text).ok(),
    };
    // The protocol's lengths are signed 32-bit numbers.
    match bytes.filter(|bytes| i32::try_from(*bytes).is_ok()) {
        Some(bytes) => Ok(bytes as usize),
        None => Err("write a size below 2G, such as 4096, 512K or 8M".to_owned()),
    }
}

/// Reads a session id or a configuration's version, which ZooKeeper prints in hex, with or without `0x`.
pub(super) fn hex(text: &str) -> Result<i64, String> {
    let digits = text.trim_start_matches("0x").trim_start_matches("0X");
    let number = u64::from_str_radix(digits, 16).map_err(|_| "write it in hex, such as 0x100000a2f")?;
    Ok(number.cast_signed())
}
