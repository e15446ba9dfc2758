//! The files `$ROWCALL_PARAMS` and `$ROWCALL_OUTPUT`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rowcall_common::text::quoted;
use rowcall_common::{Params, limits, params};

/// Both are deleted when this is dropped.
pub(super) struct CommandFiles {
    pub params: PathBuf,
    /// The command creates it, if it has outputs.
    pub outputs: PathBuf,
}

impl CommandFiles {
    pub fn create(stem: &Path, params: &Params) -> io::Result<Self> {
        let files =
            Self { params: stem.with_extension("json"), outputs: stem.with_extension("out") };
        let mut file =
            File::options().write(true).create_new(true).mode(0o600).open(&files.params)?;
        file.write_all(params.to_json().as_bytes())?;
        Ok(files)
    }

    /// An error completes a sentence that begins with the file's name.
    pub fn read_outputs(&self) -> Result<Params, String> {
        let mut bytes = Vec::new();
        let limit = limits::PARAMS_BYTES as u64;
        match File::open(&self.outputs).and_then(|it| it.take(limit + 1).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Params::new()),
            Err(error) => Err(format!("cannot be read: {error}")),
            Ok(size) if size as u64 > limit => {
                Err(format!("is too large: {}", params::too_large(size)))
            }
            Ok(_) => parse_outputs(&bytes),
        }
    }
}

impl Drop for CommandFiles {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.params);
        let _ = std::fs::remove_file(&self.outputs);
    }
}

fn parse_outputs(bytes: &[u8]) -> Result<Params, String> {
    let (text, _, undecodable) = encoding_rs::UTF_8.decode(bytes);
    if undecodable {
        return Err("is not UTF-8".to_owned());
    }
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    lines
        .map(|(number, line)| match line.split_once('=') {
            Some((name, value)) => Ok((name.trim(), value.trim())),
            None => Err(format!("has {} on line {number}, which is not name=value", quoted(line))),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_are_lines_however_they_were_saved() {
        let outputs = parse_outputs("\u{feff}a=1\r\n\r\n b = x=y,z \na=2;3".as_bytes()).unwrap();
        assert_eq!(outputs.to_json(), r#"{"a":"2;3","b":"x=y,z"}"#);
        assert!(parse_outputs(b"a=1\ndone").unwrap_err().contains("'done' on line 2"));
        assert!(parse_outputs(b"a=\xff").unwrap_err().contains("UTF-8"));
    }
}
