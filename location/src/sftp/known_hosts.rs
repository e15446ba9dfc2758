//! Checks a server's key against a file in the format of OpenSSH's `known_hosts`.
//!
//! The check of the crate `russh` ignores `@revoked`, and refuses wildcards and an old key that
//! stands beside the new one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use russh::keys::{Algorithm, HashAlg, PublicKey, parse_public_key_base64};
use wildmatch::WildMatch;

/// What the file says of one host.
#[derive(Default)]
pub(super) struct HostKeys {
    accepted: Vec<PublicKey>,
    revoked: Vec<PublicKey>,
}

fn is_hash_of(hashed: &str, host: &str) -> Option<bool> {
    let (salt, hash) = hashed.strip_prefix("|1|")?.split_once('|')?;
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &STANDARD.decode(salt).ok()?);
    Some(hmac::verify(&key, host.as_bytes(), &STANDARD.decode(hash).ok()?).is_ok())
}

fn names(patterns: &str, host: &str) -> bool {
    let matches = |pattern: &str| WildMatch::new(&pattern.to_lowercase()).matches(host);
    is_hash_of(patterns, host).unwrap_or_else(|| {
        patterns.split(',').any(matches)
            && !patterns.split(',').filter_map(|it| it.strip_prefix('!')).any(matches)
    })
}

impl HostKeys {
    pub fn new(file: &str, host: &str, port: u16) -> Self {
        let host = if port == 22 { host.to_owned() } else { format!("[{host}]:{port}") };
        let (host, mut keys) = (host.to_lowercase(), Self::default());
        for line in file.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["@revoked", hosts, _, key, ..] if names(hosts, &host) => {
                    keys.revoked.extend(parse_public_key_base64(key));
                }
                [hosts, _, key, ..] if !hosts.starts_with(['#', '@']) && names(hosts, &host) => {
                    keys.accepted.extend(parse_public_key_base64(key));
                }
                _ => {}
            }
        }
        keys
    }

    pub fn has_type(&self, algorithm: &Algorithm) -> bool {
        let wanted = match algorithm {
            Algorithm::Rsa { .. } => &Algorithm::Rsa { hash: None },
            other => other,
        };
        self.accepted.iter().any(|key| key.algorithm() == *wanted)
    }

    pub fn check(&self, key: &PublicKey) -> Result<(), String> {
        let has = |keys: &[PublicKey]| keys.iter().any(|it| it.key_data() == key.key_data());
        let verdict = match () {
            () if has(&self.revoked) => "is revoked in known_hosts",
            () if has(&self.accepted) => return Ok(()),
            () if self.accepted.is_empty() => "is not in known_hosts",
            () => "differs from the one in known_hosts, so this may be another server",
        };
        Err(format!(
            "the server's host key {} {verdict}; ask its owner for the right fingerprint, and \
             add that key as ssh-keyscan prints it",
            key.fingerprint(HashAlg::Sha256)
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(byte: u8) -> String {
        let blob = [b"\0\0\0\x0bssh-ed25519\0\0\0\x20".as_slice(), &[byte; 32]].concat();
        STANDARD.encode(blob)
    }

    #[test]
    fn a_key_is_accepted_only_for_its_hosts_and_unless_it_is_revoked() {
        let (own, other) = (key(1), key(2));
        for (file, port, expected) in [
            ("a.example ssh-ed25519 OWN", 22, ""),
            ("b,A.example\tssh-ed25519\tOWN comment", 22, ""),
            ("a.example ssh-ed25519 OTHER\n*.example ssh-ed25519 OWN", 22, ""),
            ("[a.example]:2222 ssh-ed25519 OWN", 2222, ""),
            ("a.example ssh-ed25519 OWN", 2222, "is not in"),
            ("*.example,!a.* ssh-ed25519 OWN", 22, "is not in"),
            ("#b,a.example ssh-ed25519 OWN\n@cert-authority * ssh-ed25519 OWN", 22, "is not in"),
            ("a.example ssh-ed25519 OTHER", 22, "differs"),
            ("a.example ssh-ed25519 OWN\n@revoked * ssh-ed25519 OWN", 22, "is revoked"),
        ] {
            let text = file.replace("OWN", &own).replace("OTHER", &other);
            let shown = parse_public_key_base64(&own).unwrap();
            let error = HostKeys::new(&text, "a.example", port).check(&shown).err();
            assert_eq!(error.is_none(), expected.is_empty(), "{file}");
            assert!(error.unwrap_or_default().contains(expected), "{file}");
        }
    }
}
