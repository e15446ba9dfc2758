//! Finds a field by its name, ignoring case, spacing and punctuation.

use rowcall_common::text::did_you_mean;

/// A name without its case, spacing and punctuation. Symbols stay: `fee %` is not `fee`.
fn letters(name: &str) -> impl Iterator<Item = char> {
    let is_spacing = |it: &char| it.is_whitespace() || "_-.,:/'\"()[]?*（）\u{feff}".contains(*it);
    name.chars().filter(move |it| !is_spacing(it)).flat_map(char::to_lowercase)
}

/// A text that is the same for all names that are alike.
pub(crate) fn key(name: &str) -> String {
    letters(name).collect()
}

pub fn is_alike(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

/// The index of the exact `name`, or else of the only name that [`is_alike`].
pub fn find<S: AsRef<str>>(names: &[S], name: &str) -> Option<usize> {
    names.iter().position(|it| it.as_ref() == name).or_else(|| {
        let alike = |index: &usize| is_alike(names[*index].as_ref(), name);
        let mut alike = (0..names.len()).filter(alike);
        alike.next().filter(|_| alike.next().is_none() && letters(name).next().is_some())
    })
}

/// The end of a message that `name` is missing: a suggestion, or else the list of `names`.
pub fn hint(name: &str, names: &[String]) -> String {
    match did_you_mean(name, names) {
        none if none.is_empty() => format!(" (there are: {})", names.join(", ")),
        suggestion => suggestion,
    }
}
