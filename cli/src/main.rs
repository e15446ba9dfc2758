//! The `rowcall` binary: the command line, with only the built-in kinds of task.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    rowcall::main(rowcall::Registry::default())
}
