//! The completions, the manual pages and the release archive. `scripts/check-install` has the rest.

use rowcall_testkit::{Project, assert_mentions, on_databases};

use crate::docs::{blocks, sh};

on_databases!([sqlite]: the_archive_is_complete);
on_databases!(ignore = "needs man: run scripts/test", [sqlite]: the_binary_writes_its_completions_and_pages);

fn the_binary_writes_its_completions_and_pages(p: &Project) {
    sh(p, &format!("HOME=$PWD\n{}", blocks("docs/installing.md", "sh").concat()));
    let complete = ". .local/share/bash-completion/completions/rowcall
        COMP_WORDS=(rowcall restart --dr) COMP_CWORD=2
        _rowcall rowcall --dr restart; echo \"${COMPREPLY[@]}\"";
    assert_eq!(p.spawn(&mut p.program("bash", &["-c", complete])).wait().ok(), "--dry-run\n");
    let page = |name| sh(p, &format!("MANWIDTH=200 man -M \"$PWD/.local/share/man\" {name}"));
    assert_mentions(&page("rowcall"), &["rowcall-backfill(1)", "--database"]);
    assert_mentions(&page("rowcall-restart"), &["--refresh", "rowcall restart RPT2025 total"]);
}

fn the_archive_is_complete(p: &Project) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/archive");
    sh(p, &format!("'{script}' '{}' out", env!("CARGO_BIN_EXE_rowcall")));
    sh(
        p,
        "(cd out && sha256sum -c *.sha256); mkdir usr; tar -xf out/*.gz -C usr --strip-components=1",
    );
    sh(p, "usr/bin/rowcall init demo; cd demo; ../usr/bin/rowcall run annual-report.toml");
    for (file, part) in [
        ("man/man1/rowcall-run.1", "COMPLETED"),
        ("zsh/site-functions/_rowcall", "#compdef rowcall"),
        ("doc/rowcall/docs/installing.md", "Platforms"),
        ("doc/rowcall/LICENSE-MIT", "Permission is hereby granted"),
        ("doc/rowcall/THIRD-PARTY-LICENSES", "Tokio Contributors"),
    ] {
        assert_mentions(&p.read(&format!("usr/share/{file}")), &[part]);
    }
}
