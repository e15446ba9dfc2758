//! A folder on a real OpenSSH or S3 server, behind a proxy. Tests reach it past both Rowcall and the
//! proxy: as files, or with curl.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Proxy, Server};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub struct Remote {
    pub proxy: Proxy,
    store: Store,
}

enum Store {
    Sftp(Server),
    /// The bucket's URL, and a folder in it.
    S3(String, String),
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
    entries.flat_map(|it| if it.is_dir() { files_below(&it) } else { vec![it] }).collect()
}

fn curl(args: &[&str]) -> Option<Vec<u8>> {
    let signed =
        ["-sf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", "test:hunter2"];
    let mut command = Command::new("curl");
    let output =
        command.args(signed).arg("-Hx-amz-content-sha256:UNSIGNED-PAYLOAD").args(args).output();
    Some(output.expect("curl")).filter(|it| it.status.success()).map(|it| it.stdout)
}

impl Remote {
    /// Starts an OpenSSH server with these options.
    pub fn sftp(options: &[&str]) -> Self {
        let server = Server::sshd(options);
        Self {
            proxy: Proxy::before_url(Ipv4Addr::LOCALHOST.into(), &server.url),
            store: Store::Sftp(server),
        }
    }

    /// A new folder in the bucket that `ROWCALL_TEST_S3` names.
    pub fn s3() -> Self {
        let bucket =
            std::env::var("ROWCALL_TEST_S3").expect("ROWCALL_TEST_S3, which scripts/test sets");
        let proxy = Proxy::before_url(Ipv4Addr::LOCALHOST.into(), &bucket);
        Self { proxy, store: Store::S3(bucket, format!("{:x}", fastrand::u64(..))) }
    }

    /// A file of the SFTP server's own, such as `key` or `known_hosts`.
    pub fn server_file(&self, name: &str) -> PathBuf {
        match &self.store {
            Store::Sftp(server) => server.path(name),
            Store::S3(..) => panic!("it is no SFTP server"),
        }
    }

    /// The table `[locations.NAME]`.
    pub fn settings(&self, name: &str) -> String {
        let keys = match &self.store {
            Store::Sftp(server) => {
                let [key, known] =
                    ["key", "known_hosts"].map(|it| server.path(it).display().to_string());
                format!("url = '{}'\nkey_file = '{key}'\nknown_hosts = '{known}'", self.proxy.url)
            }
            Store::S3(_, folder) => {
                let (endpoint, bucket) = self.proxy.url.rsplit_once('/').expect("a bucket");
                format!(
                    "url = 's3://{bucket}/{folder}'\nendpoint = '{endpoint}'\n\
                     access_key_id = 'test'\nsecret_access_key = 'hunter2'"
                )
            }
        };
        format!("[locations.{name}]\n{keys}\n")
    }

    fn url(bucket: &str, folder: &str, name: &str) -> String {
        format!("{bucket}/{folder}/{}", utf8_percent_encode(name, ESCAPED))
    }

    /// Writes a file, which appears all at once.
    pub fn put(&self, name: &str, contents: impl AsRef<[u8]>) {
        let upload = tempfile::NamedTempFile::new().expect("a file");
        fs::write(&upload, contents).expect("a file");
        match &self.store {
            Store::Sftp(server) => {
                let path = server.path("files").join(name);
                fs::create_dir_all(path.parent().expect("a folder")).expect("a folder");
                fs::set_permissions(&upload, fs::Permissions::from_mode(0o644)).expect("rights");
                let owner = std::os::unix::fs::MetadataExt::uid(
                    &server.path("key").metadata().expect("a key"),
                );
                for folder in path.ancestors().skip(1).take(name.matches('/').count()) {
                    chown(folder, Some(owner), None).expect("an owner");
                }
                upload.persist(path).expect("a rename");
            }
            Store::S3(bucket, folder) => {
                let path = upload.path().to_str().expect("UTF-8");
                curl(&["-T", path, &Self::url(bucket, folder, name)]).expect("an upload");
            }
        }
    }

    /// Writes the empty files `PREFIX1` to `PREFIXcount`.
    pub fn put_many(&self, prefix: &str, count: usize) {
        match &self.store {
            Store::Sftp(_) => (1..=count).for_each(|it| self.put(&format!("{prefix}{it}"), "")),
            Store::S3(bucket, folder) => {
                let urls = format!("{}[1-{count}]", Self::url(bucket, folder, prefix));
                curl(&["-XPUT", &urls]).expect("uploads");
            }
        }
    }

    pub fn get(&self, name: &str) -> Option<Vec<u8>> {
        match &self.store {
            Store::Sftp(server) => fs::read(server.path("files").join(name)).ok(),
            Store::S3(bucket, folder) => curl(&[&Self::url(bucket, folder, name)]),
        }
    }

    pub fn remove(&self, name: &str) {
        match &self.store {
            Store::Sftp(server) => {
                fs::remove_file(server.path("files").join(name)).expect("a file")
            }
            Store::S3(bucket, folder) => {
                drop(curl(&["-XDELETE", &Self::url(bucket, folder, name)]))
            }
        }
    }

    /// The paths of up to 1,000 files, hidden ones too, in order.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<String> = match &self.store {
            Store::Sftp(server) => {
                let root = server.path("files");
                let name = |it: &PathBuf| {
                    it.strip_prefix(&root).expect("a file in it").display().to_string()
                };
                files_below(&root).iter().map(name).collect()
            }
            Store::S3(bucket, folder) => {
                let listing =
                    curl(&[&format!("{bucket}?list-type=2&prefix={folder}")]).expect("a listing");
                let (listing, start) =
                    (String::from_utf8_lossy(&listing), format!("<Key>{folder}/"));
                listing
                    .split(&start)
                    .skip(1)
                    .filter_map(|it| Some(it.split_once('<')?.0.to_owned()))
                    .collect()
            }
        };
        names.sort();
        names
    }
}
