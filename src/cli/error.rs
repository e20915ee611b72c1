//! Why a command fails, which decides the exit code.

pub enum CommandError {
    /// Exit 1.
    Runtime(anyhow::Error),
    /// Exit 2: the config or the arguments are wrong.
    Usage(anyhow::Error),
    /// Exit 3: a purge is logged, and these nodes may still serve what it names.
    Unconfirmed(Vec<String>),
}

impl<E: Into<anyhow::Error>> From<E> for CommandError {
    fn from(error: E) -> CommandError {
        CommandError::Runtime(error.into())
    }
}

impl CommandError {
    pub fn usage(error: impl Into<anyhow::Error>) -> CommandError {
        CommandError::Usage(error.into())
    }
}
