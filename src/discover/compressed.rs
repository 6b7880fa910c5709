//! Saved topologies as gzip or bzip2 leave them.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use crate::error::{Error, Result};

/// hwloc-gather-topology's archive of a large node is mostly tar's padding.
const MEBIBYTES: u64 = 256;

/// Bytes that are not compressed come back as they are.
pub(super) fn unpacked<'a>(bytes: &'a [u8], name: &Path) -> Result<Cow<'a, [u8]>> {
    let reader: Box<dyn Read> = match bytes {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::read::MultiBzDecoder::new(bytes)),
        _ => return Ok(bytes.into()),
    };
    let (limit, mut unpacked) = (MEBIBYTES << 20, Vec::new());
    match reader.take(limit + 1).read_to_end(&mut unpacked) {
        Err(error) => Err(Error::file(name, format!("cannot be unpacked ({error}); copy it again"))),
        Ok(length) if length as u64 > limit => {
            Err(Error::file(name, format!("unpacks to more than the limit of {MEBIBYTES} MiB; is it the right file?")))
        }
        Ok(_) => Ok(unpacked.into()),
    }
}
