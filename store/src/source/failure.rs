// TEMP source

pub(super) use rowcall_connection::ErrorClass as Failure;

impl crate::Error {
    pub(super) fn failure(&self) -> Failure {
        rowcall_connection::Classify::class(self)
    }
}
