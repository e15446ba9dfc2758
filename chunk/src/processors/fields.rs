//! Processors that rename, pick, set and convert fields.

use std::sync::Arc;

use rowcall_common::text::quoted;
use rowcall_record::names::{find, is_alike};
use rowcall_record::{ColumnType, Kind, Result, Shape, fail};

use super::projection::{FieldSource, Projection};

#[derive(Clone)]
pub(crate) enum FieldEdit {
    /// Pairs of an old and a new name.
    Rename(Vec<(String, String)>),
    Select(Vec<String>),
    Drop(Vec<String>),
    Set(Vec<(String, Kind, String)>),
    Convert(Vec<(String, ColumnType)>),
}

impl FieldEdit {
    pub fn projection(&self, shape: &Shape) -> Result<Projection> {
        let named = |(index, name): (usize, &String)| (name.clone(), FieldSource::Field(index));
        let mut fields: Vec<_> = shape.names.iter().enumerate().map(named).collect();
        let null = || FieldSource::Constant(Kind::Null, String::new());
        match self {
            Self::Rename(pairs) => {
                for (from, to) in pairs {
                    if let Some(index) = shape.optional(from)? {
                        fields[index].0.clone_from(to);
                    }
                }
            }
            Self::Select(names) => {
                let pick = |name: &String| {
                    Ok((name.clone(), shape.optional(name)?.map_or_else(null, FieldSource::Field)))
                };
                fields = names.iter().map(pick).collect::<Result<_>>()?;
            }
            Self::Drop(names) => {
                let dropped: Vec<_> =
                    names.iter().filter_map(|it| find(&shape.names, it)).collect();
                fields.retain(
                    |(_, from)| !matches!(from, FieldSource::Field(it) if dropped.contains(it)),
                );
            }
            Self::Set(constants) => {
                for (name, kind, text) in constants {
                    let constant = FieldSource::Constant(*kind, text.clone());
                    match find(&shape.names, name) {
                        Some(index) => fields[index].1 = constant,
                        None => fields.push((name.clone(), constant)),
                    }
                }
            }
            Self::Convert(types) => {
                for (name, to) in types {
                    if let Some(index) = shape.optional(name)? {
                        fields[index].1 = FieldSource::Converted {
                            field: index,
                            to: *to,
                            nullable: true,
                            special: None,
                        };
                    }
                }
            }
        }
        let (names, sources): (Vec<_>, _) = fields.into_iter().unzip();
        if let Some(twice) = (0..names.len()).find(|index| names[..*index].contains(&names[*index]))
        {
            fail!("a processor gives two fields the name {}", quoted(&names[twice]));
        }
        let possible = shape.possible.as_ref().map(|it| Arc::new(self.edit_possible(it)));
        Ok(Projection::new(shape, Shape { possible, ..shape.with_names(names) }, sources))
    }

    /// Applies the edit to the names that sparse records may have.
    fn edit_possible(&self, possible: &[String]) -> Vec<String> {
        let after = |name: &String| match self {
            Self::Rename(pairs) => {
                let pair = pairs.iter().find(|(from, _)| is_alike(from, name));
                Some(pair.map_or(name, |(_, to)| to).clone())
            }
            Self::Select(_) => None,
            Self::Drop(names) if names.iter().any(|it| is_alike(it, name)) => None,
            Self::Drop(_) | Self::Set(_) | Self::Convert(_) => Some(name.clone()),
        };
        possible.iter().filter_map(after).collect()
    }
}
