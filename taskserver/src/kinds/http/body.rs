//! A request's body.

use std::collections::BTreeMap;

use reqwest::RequestBuilder;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::multipart::{Form, Part};
use rowcall_chunk::files::PathTemplate;
use rowcall_common::template::Template;
use rowcall_common::text::quoted;
use rowcall_common::{Params, Reread};
use rowcall_record::is_number;

pub(super) enum Body {
    None,
    Json(JsonTemplate),
    /// A file's bytes, as they are.
    File(PathTemplate),
    /// A form, with a file in the named field if there is one.
    Form(BTreeMap<String, Reread<Template>>, Option<(String, PathTemplate)>),
}

/// A JSON document with parameters in its strings.
pub(super) enum JsonTemplate {
    /// A number or boolean, already written as JSON.
    Fixed(String),
    Text(Reread<Template>),
    Number(Template),
    List(Vec<JsonTemplate>),
    Object(Vec<(String, JsonTemplate)>),
}

impl JsonTemplate {
    /// A string that is just one of the parameters `numbers` becomes a number.
    pub fn new<E>(
        value: &toml::Value,
        numbers: &[String],
        template: &mut impl FnMut(&str) -> Result<Reread<Template>, E>,
    ) -> Result<Self, E> {
        Ok(match value {
            toml::Value::String(text) => match Template::new(text) {
                it if it.only_name().is_some_and(|name| numbers.iter().any(|it| it == name)) => {
                    Self::Number(it)
                }
                _ => Self::Text(template(text)?),
            },
            toml::Value::Datetime(time) => {
                Self::Text(Reread::fixed(Template::literal(&time.to_string())))
            }
            toml::Value::Array(items) => {
                let items = items.iter().map(|it| Self::new(it, numbers, template));
                Self::List(items.collect::<Result<_, _>>()?)
            }
            toml::Value::Table(table) => {
                let member =
                    |(key, it): (&String, _)| Ok((key.clone(), Self::new(it, numbers, template)?));
                Self::Object(table.iter().map(member).collect::<Result<_, _>>()?)
            }
            other => {
                Self::Fixed(serde_json::to_string(other).expect("a number or boolean is JSON"))
            }
        })
    }

    fn fill(&self, params: &Params) -> Result<String, String> {
        let string = |text: &str| serde_json::Value::from(text).to_string();
        Ok(match self {
            Self::Fixed(json) => json.clone(),
            Self::Text(template) => string(&template.read()?.fill_with(params, str::to_owned)?),
            Self::Number(template) => match template.fill_with(params, str::to_owned)? {
                text if is_number(&text) => text,
                text => {
                    let name = template.first_name().map_or("", |name| name);
                    let text = quoted(&text);
                    return Err(format!("the parameter {name} must be a number, not {text}"));
                }
            },
            Self::List(items) => {
                let items: Result<Vec<_>, _> = items.iter().map(|it| it.fill(params)).collect();
                format!("[{}]", items?.join(","))
            }
            Self::Object(members) => {
                let members = members
                    .iter()
                    .map(|(key, it)| Ok(format!("{}:{}", string(key), it.fill(params)?)));
                format!("{{{}}}", members.collect::<Result<Vec<_>, String>>()?.join(","))
            }
        })
    }
}

/// Opens the file, and returns its stream, its size and its name.
async fn open(
    path: &PathTemplate,
    params: &Params,
) -> Result<(reqwest::Body, u64, String), String> {
    let found = path.fill(params)?;
    let opened = async {
        let file = tokio::fs::File::open(&found.path).await?;
        match file.metadata().await? {
            about if about.is_file() => Ok((about.len(), file)),
            _ => Err(std::io::Error::other("it is no file")),
        }
    };
    let (size, file) =
        opened.await.map_err(|error| format!("{} cannot be read: {error}", found.name))?;
    let name = found.path.file_name().unwrap_or_default().to_string_lossy();
    Ok((file.into(), size, name.into_owned()))
}

impl Body {
    pub async fn attach(
        &self,
        request: RequestBuilder,
        params: &Params,
    ) -> Result<RequestBuilder, String> {
        Ok(match self {
            Self::None => request,
            Self::Json(json) => {
                request.header(CONTENT_TYPE, "application/json").body(json.fill(params)?)
            }
            Self::File(path) => {
                let (bytes, size, _) = open(path, params).await?;
                let request = request.header(CONTENT_TYPE, "application/octet-stream");
                request.header(CONTENT_LENGTH, size).body(bytes)
            }
            Self::Form(fields, file) => {
                let mut form = Form::new();
                for (name, value) in fields {
                    form = form.text(name.clone(), value.read()?.fill_with(params, str::to_owned)?);
                }
                if let Some((field, path)) = file {
                    let (bytes, size, name) = open(path, params).await?;
                    let name = name.replace(|it: char| it.is_control() || "\"\\".contains(it), "_");
                    form = form
                        .part(field.clone(), Part::stream_with_length(bytes, size).file_name(name));
                }
                request.multipart(form)
            }
        })
    }
}
