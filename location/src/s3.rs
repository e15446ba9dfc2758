//! Objects in an S3 bucket. A transfer is a row of requests for ranges or parts, several at a time,
//! and each is repeated by itself after a cut.

use std::error::Error as StdError;
use std::io::{self, ErrorKind, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{HttpError, HttpErrorKind};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{
    Certificate, ClientOptions, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt,
    RetryConfig, RetryError,
};
use rowcall_common::{SecretText, limits, lock};
use rowcall_config::LocationSettings;
use url::Url;

use crate::file::{Entry, too_many};
use crate::waiting::{Waiting, away, changed, next_block};
use crate::{FileVersion, Staged};

/// These sizes keep a copy from one bucket to another under 64 MB.
const RANGE_BYTES: u64 = 4 << 20;
const RANGES_AHEAD: usize = 4;
const PART_BYTES: u64 = 8 << 20;
const PARTS_AHEAD: usize = 4;

/// S3 takes 10,000 parts. The rest are for a file that is longer than was guessed.
const PLANNED_PARTS: u64 = 9000;

/// S3 copies no larger object in one request.
const LARGEST_COPY: u64 = 5 << 30;

const DELETES_AHEAD: usize = 16;

/// How long a server may be silent. The sending of a part counts as silence.
const SILENCE: Duration = Duration::from_secs(300);

/// The key's id, its secret and any session token.
type Credentials = [Option<String>; 3];

pub(crate) struct S3 {
    bucket: String,
    settings: LocationSettings,
    client: Mutex<Option<(Credentials, AmazonS3)>>,
}

fn read(text: &Option<SecretText>) -> io::Result<Option<String>> {
    text.as_ref().map(SecretText::read).transpose().map_err(io::Error::other)
}

fn object(key: &str) -> io::Result<Path> {
    Path::parse(key).map_err(|error| io::Error::new(ErrorKind::InvalidInput, error))
}

/// Of a server's answer it keeps only the code and the message, since the rest may quote a token.
fn explain(error: Error) -> io::Error {
    let first: &(dyn StdError + 'static) = &error;
    let chain = || std::iter::successors(Some(first), |it| (*it).source());
    let answer = chain().find_map(|it| it.downcast_ref::<RetryError>());
    if let Some((status, body)) = answer.and_then(|it| Some((it.status()?, it.body()))) {
        let element = |name| Some(body?.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        let kind = match (status.as_u16(), element("Code")) {
            (_, Some("NoSuchBucket")) | (501, _) => ErrorKind::Other,
            (404, _) => ErrorKind::NotFound,
            (401 | 403, _) => ErrorKind::PermissionDenied,
            (412 | 416, _) => return changed(),
            (408 | 429 | 500.., _) | (_, Some("RequestTimeout" | "InternalError" | "SlowDown")) => {
                ErrorKind::NotConnected
            }
            _ => ErrorKind::Other,
        };
        let said = ["Code", "Message"].into_iter().filter_map(element);
        let said =
            said.fold(format!("the server says: {status}"), |all, it| format!("{all}: {it}"));
        return io::Error::new(kind, said);
    }
    let cause = chain().last().map(ToString::to_string).unwrap_or_default();
    match chain().find_map(|it| it.downcast_ref::<HttpError>()).map(HttpError::kind) {
        Some(_) if cause.contains("certificate") => io::Error::other(format!(
            "{cause}; check the endpoint, and name a private authority as ca_file"
        )),
        Some(HttpErrorKind::InvalidRequest) => io::Error::other(cause),
        Some(_) => away(cause),
        None if matches!(error, Error::NotFound { .. }) => ErrorKind::NotFound.into(),
        None => io::Error::other(cause),
    }
}

/// A listing has milliseconds and may lack the tag's quotes, unlike the object's own headers.
fn version_of(object: &ObjectMeta) -> FileVersion {
    let tag = object.e_tag.as_deref().unwrap_or_default().trim_matches('"');
    let hash = ring::digest::digest(&ring::digest::SHA256, tag.as_bytes());
    let id = hash.as_ref().first_chunk().map_or(0, |it| u64::from_be_bytes(*it));
    FileVersion::remote(id, object.size, object.last_modified.timestamp(), false)
}

/// Starts the work at once, beside its caller, which is busy with the bytes of other requests. It
/// ends when the future is dropped.
fn spawned<T: Send + 'static>(
    work: impl Future<Output = io::Result<T>> + Send + 'static,
) -> impl Future<Output = io::Result<T>> {
    let mut set = tokio::task::JoinSet::new();
    set.spawn(work);
    async move { set.join_next().await.ok_or(ErrorKind::Other)?.map_err(io::Error::other)? }
}

impl S3 {
    pub fn new(url: &Url, settings: &LocationSettings) -> Result<Self, String> {
        let bucket = url.host_str().filter(|_| url.username().is_empty() && url.port().is_none());
        let bucket = bucket.ok_or("it needs a url like s3://BUCKET/FOLDER")?.to_owned();
        match (&settings.access_key_id, &settings.secret_access_key, settings.cloud_credentials) {
            (Some(_), Some(_), false) | (None, None, true) => {
                Ok(Self { bucket, settings: settings.clone(), client: Mutex::default() })
            }
            _ => Err("it needs access_key_id and secret_access_key or, in their place, \
                      cloud_credentials = true"
                .to_owned()),
        }
    }

    /// A client with the credentials as they are now.
    fn client(&self) -> io::Result<AmazonS3> {
        let LocationSettings { access_key_id, secret_access_key, session_token, .. } =
            &self.settings;
        let now = [read(access_key_id)?, read(secret_access_key)?, read(session_token)?];
        let mut cached = lock(&self.client);
        if let Some((_, client)) = cached.as_ref().filter(|it| it.0 == now) {
            return Ok(client.clone());
        }
        let client = self.connect(now.clone())?;
        Ok(cached.insert((now, client)).1.clone())
    }

    fn connect(&self, credentials: Credentials) -> io::Result<AmazonS3> {
        #[allow(deprecated, reason = "the database drivers bring this provider, and one is enough")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A builder without keys asks the cloud's metadata service.
        let mut builder = match credentials {
            [Some(id), Some(secret), token] => {
                let keys =
                    AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret);
                token.into_iter().fold(keys, AmazonS3Builder::with_token)
            }
            _ if self.settings.cloud_credentials => AmazonS3Builder::from_env(),
            _ => return Err(io::Error::other("it has no credentials")),
        };
        let mut options = ClientOptions::new().with_timeout_disabled().with_read_timeout(SILENCE);
        if let Some(file) = &self.settings.ca_file {
            let unreadable =
                |it| io::Error::other(format!("{} cannot be read: {it}", file.display()));
            let authorities =
                Certificate::from_pem_bundle(&std::fs::read(file).map_err(unreadable)?);
            options = authorities
                .map_err(explain)?
                .into_iter()
                .fold(options, ClientOptions::with_root_certificate);
        }
        if let Some(endpoint) = read(&self.settings.endpoint)? {
            let url =
                Url::parse(&endpoint).ok().filter(|it| ["https", "http"].contains(&it.scheme()));
            let url =
                url.ok_or_else(|| io::Error::other("its endpoint must begin with https://"))?;
            // Naming a proxy that excludes this host is the only way to ignore that of the environment.
            if let Some(host @ ("localhost" | "127.0.0.1")) = url.host_str() {
                options = options.with_proxy_url(&endpoint).with_proxy_excludes(host);
            }
            options = options.with_allow_http(url.scheme() == "http");
            builder = builder.with_endpoint(endpoint);
        }
        let builder =
            read(&self.settings.region)?.into_iter().fold(builder, AmazonS3Builder::with_region);
        let builder = builder.with_bucket_name(&self.bucket).with_client_options(options);
        let once = RetryConfig { max_retries: 0, ..RetryConfig::default() };
        builder.with_retry(once).with_disable_bulk_delete(true).build().map_err(explain)
    }

    async fn call<T, F>(&self, waiting: &Waiting, request: impl Fn(AmazonS3) -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        waiting.retry(|| async { request(self.client()?).await.map_err(explain) }).await
    }

    pub async fn version(&self, key: &str, waiting: &Waiting) -> io::Result<FileVersion> {
        if key.is_empty() {
            return Ok(FileVersion::remote(0, 0, 0, true));
        }
        let path = &object(key)?;
        Ok(version_of(&self.call(waiting, |it| async move { it.head(path).await }).await?))
    }

    pub async fn entries(&self, folder: &str, waiting: &Waiting) -> io::Result<Vec<Entry>> {
        let prefix = &if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let (mut entries, mut page_token) = (Vec::new(), None);
        loop {
            let options = &PaginatedListOptions {
                delimiter: Some("/".into()),
                page_token,
                ..Default::default()
            };
            let list = |it: AmazonS3| async move {
                it.list_paginated(Some(prefix), options.clone()).await
            };
            let page = self.call(waiting, list).await?;
            let folders = page.result.common_prefixes.iter();
            let folders = folders.map(|it| (it, FileVersion::remote(0, 0, 0, true)));
            let files = page.result.objects.iter().map(|it| (&it.location, version_of(it)));
            entries.extend(files.chain(folders).filter_map(|(path, version)| {
                let name = path.as_ref().strip_prefix(prefix)?.to_owned();
                Some(Entry { name, version, is_link: false })
            }));
            page_token = match page.page_token {
                _ if entries.len() > limits::FOLDER_ENTRIES => return Err(too_many()),
                None => return Ok(entries),
                token => token,
            };
        }
    }

    async fn range(
        &self,
        key: &str,
        of: FileVersion,
        at: u64,
        waiting: &Waiting,
    ) -> io::Result<Bytes> {
        let (path, end) = (&object(key)?, of.length.min(at + RANGE_BYTES));
        let get = |it: AmazonS3| async move {
            let options = GetOptions { range: Some((at..end).into()), ..GetOptions::default() };
            let answer = it.get_opts(path, options).await?;
            Ok((version_of(&answer.meta), answer.bytes().await?))
        };
        let (now, bytes) = self.call(waiting, get).await?;
        let is_same = (now.id, now.length, bytes.len() as u64) == (of.id, of.length, end - at);
        if is_same { Ok(bytes) } else { Err(changed()) }
    }

    pub fn download(
        self: &Arc<Self>,
        key: String,
        version: FileVersion,
        offset: u64,
        waiting: &Waiting,
    ) -> Box<dyn Read + Send> {
        let shared = Arc::new((self.clone(), key, waiting.clone()));
        let starts = stream::iter((offset..version.length).step_by(RANGE_BYTES as usize));
        let ranges = starts.map(move |at| {
            let shared = shared.clone();
            spawned(async move {
                let (bucket, key, waiting) = &*shared;
                bucket.range(key, version, at, waiting).await
            })
        });
        waiting.reader(ranges.buffered(RANGES_AHEAD).boxed())
    }

    pub async fn put(
        self: &Arc<Self>,
        key: &str,
        from: &mut dyn Read,
        length: u64,
        waiting: &Waiting,
    ) -> io::Result<()> {
        let (path, mut head) = (&object(key)?, Vec::new());
        if length < PART_BYTES
            && (from.take(PART_BYTES).read_to_end(&mut head)? as u64) < PART_BYTES
        {
            let all = &Bytes::from(head);
            return self
                .call(waiting, |it| async move { it.put(path, all.clone().into()).await.map(drop) })
                .await;
        }
        let (id, parts) = self.upload_parts(key, &mut head.chain(from), length, waiting).await?;
        self.complete(key, &id, &parts, waiting).await
    }

    pub async fn upload(
        self: &Arc<Self>,
        key: &str,
        from: &mut dyn Read,
        length: u64,
        waiting: &Waiting,
    ) -> io::Result<Staged> {
        let (id, parts) = self.upload_parts(key, from, length, waiting).await?;
        Ok(Staged::Upload { id, parts })
    }

    /// Returns the id of the upload, and the tags of its parts.
    async fn upload_parts(
        self: &Arc<Self>,
        key: &str,
        from: &mut dyn Read,
        length: u64,
        waiting: &Waiting,
    ) -> io::Result<(String, Vec<String>)> {
        let (path, step) = (&object(key)?, length.div_ceil(PLANNED_PARTS).max(PART_BYTES));
        let id = self.call(waiting, |it| async move { it.create_multipart(path).await }).await?;
        let shared = Arc::new((self.clone(), path.clone(), id.clone(), waiting.clone()));
        // An empty file is one empty part.
        let blocks = (0..).map_while(|index| match next_block(from, step as usize) {
            Ok(block) if block.is_empty() && index > 0 => None,
            block => Some(block.map(|it| (index, Bytes::from(it)))),
        });
        let parts = stream::iter(blocks).map_ok(|(index, block)| {
            let shared = shared.clone();
            spawned(async move {
                let ((bucket, path, id, waiting), block) = (&*shared, &block);
                let put = |it: AmazonS3| async move {
                    it.put_part(path, id, index, block.clone().into()).await
                };
                bucket.call(waiting, put).await.map(|part| part.content_id)
            })
        });
        let parts: io::Result<_> = parts.try_buffered(PARTS_AHEAD).try_collect().await;
        if parts.is_err() {
            let mut once = waiting.clone();
            once.limit = Duration::ZERO;
            let _ = self.abort(key, &id, &once).await;
        }
        Ok((id, parts?))
    }

    pub async fn complete(
        &self,
        key: &str,
        id: &str,
        tags: &[String],
        waiting: &Waiting,
    ) -> io::Result<()> {
        let (path, id) = (&object(key)?, &id.to_owned());
        let parts = || tags.iter().map(|it| PartId { content_id: it.clone() }).collect();
        self.call(
            waiting,
            |it| async move { it.complete_multipart(path, id, parts()).await.map(drop) },
        )
        .await
    }

    pub async fn abort(&self, key: &str, id: &str, waiting: &Waiting) -> io::Result<()> {
        let (path, id) = (&object(key)?, &id.to_owned());
        self.call(waiting, |it| async move { it.abort_multipart(path, id).await }).await
    }

    pub async fn remove(&self, keys: Vec<String>, waiting: &Waiting) -> io::Result<()> {
        let deletes = stream::iter(keys).map(|key| async move {
            let path = &object(&key)?;
            self.call(waiting, |it| async move { it.delete(path).await }).await
        });
        deletes.buffer_unordered(DELETES_AHEAD).try_collect().await
    }

    pub async fn rename(&self, from: &str, to: &str, waiting: &Waiting) -> io::Result<()> {
        if self.version(from, waiting).await?.length > LARGEST_COPY {
            return Err(ErrorKind::CrossesDevices.into());
        }
        let (old, new) = (&object(from)?, &object(to)?);
        self.call(waiting, |it| async move { it.copy(old, new).await }).await?;
        self.remove(vec![from.to_owned()], waiting).await
    }
}
