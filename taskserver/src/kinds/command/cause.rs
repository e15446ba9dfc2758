//! Finding in a failed program's output why it failed.
//!
//! That is its last line, unless it ends in a stack trace. Then it is the exception at the head of
//! that trace, with the root cause if there is a chain of them.

/// The most lines that an exception's own message is taken to have.
const MESSAGE_LINES: usize = 8;

/// `None` if the output is blank.
pub(super) fn find(output: &str) -> Option<String> {
    let lines = output.split(['\n', '\r']).map(str::trim_end);
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    let last = lines.last()?.trim();
    let found = [rust_panic, rust_error, go, java_or_node, python].iter().find_map(|it| it(&lines));
    Some(found.unwrap_or_else(|| last.to_owned()))
}

fn is_indented(line: &str) -> bool {
    line.starts_with([' ', '\t'])
}

fn join(lines: &[&str]) -> String {
    lines.iter().take(MESSAGE_LINES).map(|line| line.trim()).collect::<Vec<_>>().join(" ")
}

fn with_root_cause(error: String, root: Option<String>) -> String {
    match root {
        Some(root) if !error.contains(&root) => format!("{error}; caused by {root}"),
        _ => error,
    }
}

/// The lines without those at their end that pass the test.
fn without_last<'a, 'b>(lines: &'a [&'b str], test: impl Fn(&str) -> bool) -> &'a [&'b str] {
    &lines[..lines.iter().rposition(|line| !test(line)).map_or(0, |at| at + 1)]
}

/// `thread 'main' panicked at FILE:LINE:`, the message, and then a note or the frames.
fn rust_panic(lines: &[&str]) -> Option<String> {
    let is_trace = |line: &str| {
        is_indented(line)
            || line == "stack backtrace:"
            || (line.starts_with("note: ") && line.contains("RUST_BACKTRACE"))
    };
    let end = without_last(lines, is_trace).len();
    let is_head = |line: &&str| line.starts_with("thread '") && line.contains(" panicked at ");
    let head = lines[..end].iter().rposition(is_head).filter(|at| end - at <= MESSAGE_LINES)?;
    // A panic whose trace has ended before the output did was not the end of the program.
    if lines[head..end].iter().any(|line| !is_indented(line) && is_trace(line)) {
        return None;
    }
    let further = lines[end..].iter().take_while(|line| is_indented(line)).count();
    Some(join(&lines[head..end + further]))
}

/// What a `main` prints that returns an error of `anyhow` or its like.
fn rust_error(lines: &[&str]) -> Option<String> {
    let end = without_last(lines, |it| is_indented(it) || it == "Stack backtrace:").len();
    let root = lines[end..].iter().take_while(|line| is_indented(line)).last();
    match (&lines[..end], root) {
        ([.., error, "Caused by:"], Some(root)) => {
            let numbered = root.trim().split_once(": ").filter(|it| it.0.parse::<u8>().is_ok());
            let root = numbered.map_or(root.trim(), |(_, cause)| cause);
            Some(with_root_cause((*error).to_owned(), Some(root.to_owned())))
        }
        ([.., error], None) if end < lines.len() => Some((*error).to_owned()),
        _ => None,
    }
}

/// `panic: …` or `fatal error: …`, and then the frames of one goroutine or more.
fn go(lines: &[&str]) -> Option<String> {
    // `go run` adds the exit status.
    let lines = without_last(lines, |line| line.starts_with("exit status "));
    lines.last().filter(|line| line.starts_with('\t') && line.contains(".go:"))?;
    let is_head = |line: &&str| line.starts_with("panic: ") || line.starts_with("fatal error: ");
    let rest = &lines[lines.iter().rposition(is_head)?..];
    Some(join(&rest[..rest.iter().position(|line| line.starts_with("goroutine "))?]))
}

/// A line below an exception of Java or of Node.js: a frame, or a count of frames left out.
fn is_frame(line: &str) -> bool {
    is_indented(line) && ["at ", "... "].iter().any(|it| line.trim_start().starts_with(it))
}

/// Whether the line begins an exception: `a.b.SomeException: …`, or Node's `Error [CODE]: …`.
fn names_exception(line: &str) -> bool {
    let class = line.split(": ").next().unwrap_or_default();
    let class = class.split(" [").next().unwrap_or_default();
    line.starts_with("Exception in thread ")
        || ["Exception", "Error", "error", "Throwable"].iter().any(|it| class.ends_with(it))
}

/// Where Java's `Caused by:` or Node's `[cause]:` begins the line, what follows.
fn cause_in(line: &str) -> Option<&str> {
    line.strip_prefix("Caused by: ").or_else(|| line.trim_start().strip_prefix("[cause]: "))
}

/// Exceptions with their frames below them, the outermost first.
fn java_or_node(lines: &[&str]) -> Option<String> {
    // Node.js prints the error's properties in braces, and then its own version.
    let is_trailer = |line: &str| line == "}" || line.starts_with("Node.js v");
    let end = without_last(lines, is_trailer).len();
    let is_property = |line: &str| end < lines.len() && is_indented(line) && !is_frame(line);
    let mut rest = without_last(&lines[..end], is_property);
    if !rest.last().is_some_and(|line| is_frame(line)) {
        // Node.js prints no frames for a thrown value that is no error, but a hint.
        let is_hint = |line: &str| line.starts_with("(Use `node --trace-uncaught");
        let thrown = without_last(&lines[..end], is_hint).last();
        return thrown
            .filter(|_| lines[lines.len() - 1].starts_with("Node.js v"))
            .map(|it| (*it).into());
    }
    let mut root = None;
    loop {
        let above = without_last(rest, is_frame);
        let is_nested = |line: &str| cause_in(line).is_some() || line.starts_with("\tSuppressed: ");
        let mut candidates =
            (0..above.len()).rev().take(MESSAGE_LINES).take_while(|at| !is_frame(above[*at]));
        let head = candidates.find(|at| is_nested(above[*at]) || names_exception(above[*at]));
        let head = head.or(above.len().checked_sub(1))?;
        let message = join(&above[head..]);
        if cause_in(above[head]).is_some() {
            root = root.or(cause_in(&message).map(str::to_owned));
        } else if !is_indented(above[head]) {
            let thread = message.strip_prefix("Exception in thread \"");
            let error = thread.and_then(|it| it.split_once("\" ")).map_or(&*message, |it| it.1);
            return Some(with_root_cause(error.to_owned(), root));
        }
        rest = without_last(&above[..head], |line| is_indented(line) && !is_frame(line));
        if !rest.last().is_some_and(|line| is_frame(line)) {
            return Some(message);
        }
    }
}

/// The last traceback of these lines: where it begins, and the exception below its frames.
fn last_traceback<'a, 'b>(lines: &'a [&'b str]) -> Option<(usize, &'a [&'b str])> {
    let start = lines.iter().rposition(|line| *line == "Traceback (most recent call last):")?;
    let frames = lines[start + 1..].iter().position(|line| !is_indented(line))?;
    Some((start, &lines[start + 1 + frames..]))
}

/// Whether the line below a Python exception belongs to it, as database drivers' details do. Any
/// other line is later output, which shows that the exception was tolerated.
fn continues_exception(line: &str) -> bool {
    const STARTS: [&str; 8] = [
        "DETAIL:",
        "HINT:",
        "CONTEXT:",
        "QUERY:",
        "LINE ",
        "[SQL: ",
        "[parameters: ",
        "(Background on",
    ];
    is_indented(line) || STARTS.iter().any(|it| line.starts_with(it))
}

/// Tracebacks with their exceptions below them, the root cause first.
fn python(lines: &[&str]) -> Option<String> {
    const LINKS: [&str; 2] = ["The above exception was the direct", "During handling of the above"];
    let (mut start, error) = last_traceback(lines)?;
    if error.len() > MESSAGE_LINES || !error[1..].iter().all(|line| continues_exception(line)) {
        return None;
    }
    let mut root = None;
    while let [earlier @ .., link] = &lines[..start]
        && LINKS.iter().any(|it| link.starts_with(it))
        && let Some((earlier_start, cause)) = last_traceback(earlier)
    {
        (start, root) = (earlier_start, Some(join(cause)));
    }
    Some(with_root_cause(join(error), root))
}

#[cfg(test)]
mod tests {
    use super::*;

    const JAVA: &str = "Exception in thread \"main\" java.lang.IllegalStateException: cannot post\n\
        \tat Post.main(Post.java:9)\n\
        \tSuppressed: java.io.IOException: close\n\t\tat Post.close(Post.java:3)\n\
        \tCaused by: java.io.IOException: flush\n\t\t... 2 more\n\
        Caused by: java.lang.RuntimeException: row 7\n\tat Post.row(Post.java:5)\n\t... 1 more\n\
        Caused by: org.postgresql.util.PSQLException: ERROR: duplicate key\n  Detail: Key (id)=(7)\n\
        \tat Post.insert(Post.java:4)\n\t... 2 more\n";

    #[test]
    fn a_trace_at_the_end_gives_its_exception_and_root_cause() {
        for (output, cause) in [
            (
                JAVA,
                "java.lang.IllegalStateException: cannot post; caused by \
                 org.postgresql.util.PSQLException: ERROR: duplicate key Detail: Key (id)=(7)",
            ),
            ("12:00 failed\na.Refusal: no\n\tat A.b(A.java:1)", "a.Refusal: no"),
            (
                "/a.js:1\nthrow e\n^\n\nError: cannot post\n    at f (/a.js:1:7)\n    at g {\n  \
                 code: 7,\n  [cause]: Error: ENOENT: no file\n      at h (node:fs:1:1)\n      at i {\n    \
                 errno: -2\n  }\n}\n\nNode.js v20.1.0\n",
                "Error: cannot post; caused by Error: ENOENT: no file",
            ),
            (
                "throw 'no'\n^\nno\n(Use `node --trace-uncaught ...` to show where)\n\nNode.js v20.1.0",
                "no",
            ),
            (
                "Traceback (most recent call last):\n  File \"a.py\", line 2\n    f()\nKeyError: 'a'\n\n\
                 The above exception was the direct cause of the following exception:\n\n\
                 Traceback (most recent call last):\n  File \"a.py\", line 4\nValueError: no\nDETAIL: 7\n",
                "ValueError: no DETAIL: 7; caused by KeyError: 'a'",
            ),
            (
                "panic: no rate\n\ngoroutine 1 [running]:\nmain.main()\n\t/a.go:4 +0x25\nexit status 2\n",
                "panic: no rate",
            ),
            (
                "thread 'main' (7) panicked at a.rs:2:5:\nno rate\n\
                 note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace\n",
                "thread 'main' (7) panicked at a.rs:2:5: no rate",
            ),
            (
                "thread 'main' panicked at a.rs:2:5:\nunequal\n  left: 1\n right: 2\nstack backtrace:\n   \
                 0: a::main\n             at ./a.rs:2:5\nnote: run with `RUST_BACKTRACE=full`\n",
                "thread 'main' panicked at a.rs:2:5: unequal left: 1 right: 2",
            ),
            (
                "Error: cannot post\n\nCaused by:\n    0: row 7\n    1: no rate\n\n\
                 Stack backtrace:\n   0: a::main\n             at ./a.rs:2:5\n",
                "Error: cannot post; caused by no rate",
            ),
            (&format!("{JAVA}cp: no such file\n"), "cp: no such file"),
            ("Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 1\nok\nfull", "full"),
            (
                "thread 'a' panicked at a.rs:2:5:\nno\nnote: run with `RUST_BACKTRACE=1`\nfull",
                "full",
            ),
            ("usage:\n  post FILE\r\n \n", "post FILE"),
        ] {
            assert_eq!(find(&format!("started\n{output}")).as_deref(), Some(cause));
        }
        assert_eq!(find(" \n"), None);
    }

    #[test]
    fn any_part_of_a_trace_gives_something() {
        let lines: Vec<_> = JAVA.lines().collect();
        for start in 0..lines.len() {
            for end in start + 1..=lines.len() {
                assert!(find(&lines[start..end].join("\n")).is_some_and(|it| !it.is_empty()));
            }
        }
    }
}
