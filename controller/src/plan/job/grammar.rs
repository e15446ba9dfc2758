//! Which attributes and children each element may have.

use rowcall_common::text::{did_you_mean, quoted};

use super::{Tag, XmlError};

/// An element, its attributes and its children. Both lists are words, each with `?` if it may be
/// left out or `*` if it may also repeat. `a|b` is a choice, and the child `#text` allows text.
type Rule = (&'static str, &'static str, &'static str);

pub(super) struct Grammar {
    rules: &'static [Rule],
    /// Whether children must stand in the order of their rule.
    ordered: bool,
}

pub(super) const JSL: Grammar = Grammar {
    ordered: true,
    rules: &[
        ("job", "id version restartable?", "properties? listeners? decision|flow|split|step*"),
        ("properties", "partition?", "property*"),
        ("property", "name value", ""),
        ("listeners", "", "listener*"),
        (
            "step",
            "id start-limit? allow-start-if-complete? next?",
            "properties? listeners? batchlet|chunk partition? end|fail|next|stop*",
        ),
        (
            "chunk",
            "checkpoint-policy? item-count? time-limit? skip-limit? retry-limit?",
            "reader processor? writer checkpoint-algorithm? skippable-exception-classes? \
             retryable-exception-classes? no-rollback-exception-classes?",
        ),
        (
            "skippable-exception-classes|retryable-exception-classes|no-rollback-exception-classes",
            "",
            "include* exclude*",
        ),
        ("include|exclude", "class", ""),
        ("partition", "", "mapper|plan? collector? analyzer? reducer?"),
        ("plan", "partitions? threads?", "properties*"),
        (
            "listener|batchlet|reader|processor|writer|checkpoint-algorithm|mapper|collector|analyzer|reducer",
            "ref",
            "properties?",
        ),
        ("decision", "id ref", "properties? end|fail|next|stop*"),
        ("flow", "id next?", "decision|flow|split|step* end|fail|next|stop*"),
        ("split", "id next?", "flow*"),
        ("next", "on to", ""),
        ("end|fail", "on exit-status?", ""),
        ("stop", "on exit-status? restart?", ""),
    ],
};

pub(super) const XJCL: Grammar = Grammar {
    ordered: false,
    rules: &[
        (
            "job",
            "name default-application-name? class? accounting?",
            "job-type? jndi-name? job-scheduling-criteria? step-scheduling-criteria? run? props* \
             checkpoint-algorithm* results-algorithms* substitution-props* job-step*",
        ),
        ("job-type|jndi-name|scheduling-mode|classname|logical-name|impl-class", "", "#text"),
        ("job-scheduling-criteria", "", "required-capability*"),
        ("required-capability", "expression?", "#text"),
        ("step-scheduling-criteria", "", "scheduling-mode?"),
        ("run", "instances? jvm?", "props*"),
        ("props|substitution-props", "", "prop*"),
        ("prop|env-var", "name value", ""),
        ("checkpoint-algorithm|results-algorithm", "name", "classname props*"),
        ("results-algorithms", "", "results-algorithm*"),
        (
            "job-step",
            "name application-name?",
            "classname? jndi-name? exec? env-entries? env-var* step-scheduling? run? \
             checkpoint-algorithm-ref? results-ref* batch-data-streams? props*",
        ),
        ("exec", "executable", "arg* env-var*"),
        ("arg", "line? value?", ""),
        ("env-entries", "", "env-var*"),
        ("step-scheduling", "condition?", "returncode-expression*"),
        ("returncode-expression", "step operator value", ""),
        ("checkpoint-algorithm-ref|results-ref", "name", ""),
        ("batch-data-streams", "", "bds*"),
        ("bds", "", "logical-name impl-class props*"),
    ],
};

/// One word of a rule.
#[derive(Clone, Copy)]
struct Term {
    names: &'static str,
    required: bool,
    repeats: bool,
}

impl Term {
    fn names(self) -> impl Iterator<Item = &'static str> {
        self.names.split('|')
    }

    fn has(self, name: &str) -> bool {
        self.names().any(|it| it == name)
    }
}

fn terms(list: &'static str) -> impl Iterator<Item = Term> {
    list.split_whitespace().map(|word| {
        let names = word.trim_end_matches(['?', '*']);
        Term { names, required: names == word, repeats: word.ends_with('*') }
    })
}

fn unknown(what: &str, name: &str, parent: &Tag, known: &'static str) -> String {
    let help = match name {
        "parent" | "abstract" | "script" | "jsl-name" | "merge" => {
            "; it is a JBeret extension, so write the job out without it".to_owned()
        }
        _ if name.starts_with('{') => "; vendors' extensions are not supported".to_owned(),
        _ => did_you_mean(name, terms(known).flat_map(Term::names)),
    };
    format!("<{}> has no {what} {}{help}", parent.name, quoted(name))
}

impl Grammar {
    pub fn check(&self, tag: &Tag, errors: &mut Vec<XmlError>) {
        let is_its = |rule: &&Rule| rule.0.split('|').any(|name| name == tag.name);
        let Some(&(_, attributes, children)) = self.rules.iter().find(is_its) else { return };
        for (name, _) in &tag.attributes {
            if !terms(attributes).any(|term| term.has(name)) {
                errors.push(tag.error(unknown("attribute", name, tag, attributes)));
            }
        }
        for term in terms(attributes).filter(|it| it.required && tag.attribute(it.names).is_none())
        {
            errors.push(tag.error(format!("<{}> needs the attribute '{}'", tag.name, term.names)));
        }
        if !tag.text.is_empty() && children != "#text" {
            errors.push(tag.error(format!("<{}> holds text, which has no place there", tag.name)));
        }
        self.check_children(tag, children, errors);
    }

    fn check_children(&self, tag: &Tag, rule: &'static str, errors: &mut Vec<XmlError>) {
        let terms: Vec<_> = terms(rule).filter(|term| term.names != "#text").collect();
        let mut seen = vec![false; terms.len()];
        let mut furthest = (0, "");
        for child in &tag.children {
            let (name, parent) = (&child.name, &tag.name);
            let Some(place) = terms.iter().position(|term| term.has(name)) else {
                errors.push(child.error(unknown("element", name, tag, rule)));
                continue;
            };
            if std::mem::replace(&mut seen[place], true) && !terms[place].repeats {
                let names = terms[place].names.replace('|', "> or <");
                errors.push(child.error(format!("<{parent}> takes only one <{names}>")));
            } else if self.ordered && place < furthest.0 {
                errors.push(child.error(format!("<{name}> must come before <{}>", furthest.1)));
            }
            furthest = furthest.max((place, name.as_str()));
            self.check(child, errors);
        }
        for (term, _) in terms.iter().zip(seen).filter(|(term, seen)| term.required && !seen) {
            let names = term.names.replace('|', "> or <");
            errors.push(tag.error(format!("<{}> needs a <{names}>", tag.name)));
        }
    }
}
