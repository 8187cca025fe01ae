//! Drives a sandbox's shell. Each step is a script written to the shell's input, and the step's output ends with a
//! marker and an exit status.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    time::{Duration, Instant},
};

use everturn_workspace_contract::limits;

/// How long any step but a command may take.
const STEP_TIME: Duration = Duration::from_secs(60);
const STATUS_DIGITS: usize = 3;

pub(super) struct Shell {
    script: UnixStream,
    /// The shell's output. Archives are sent in through this socket too, so that the shell never runs a file's content
    /// as a step.
    data: BufReader<UnixStream>,
    nonce: String,
    steps: u64,
    deadline: Instant,
}

impl Shell {
    /// Returns the connection, and the two descriptors to give the shell as its input and its output.
    pub fn new(nonce: String) -> io::Result<(Self, OwnedFd, OwnedFd)> {
        let ((script, input), (data, output)) = (UnixStream::pair()?, UnixStream::pair()?);
        script.set_write_timeout(Some(STEP_TIME))?;
        data.set_write_timeout(Some(STEP_TIME))?;
        let data = BufReader::with_capacity(64 * 1024, data);
        Ok((Self { script, data, nonce, steps: 0, deadline: Instant::now() }, input.into(), output.into()))
    }

    pub fn step(&mut self, script: &str) -> io::Result<()> {
        self.begin(script)?;
        self.finish()
    }

    pub fn begin(&mut self, script: &str) -> io::Result<()> {
        let report = self.next_report();
        self.send(&format!("{script}\n{report}\n"))
    }

    /// Starts a script in the background. The shell goes on reading its input, so it can be told to stop the script,
    /// and it ends if the worker does.
    /// The output goes through a pipe, since programs cannot open `/dev/stdout` when that is a socket.
    pub fn begin_in_background(&mut self, script: &str) -> io::Result<()> {
        let report = self.next_report();
        self.send(&format!("{{ {script}; {report}; }} </dev/null 2>&1 | cat &\n"))
    }

    pub fn feed(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.data.get_mut().write_all(bytes)
    }

    /// Waits for the step to end. If the step failed, the error holds the last two lines of its output.
    pub fn finish(&mut self) -> io::Result<()> {
        let mut output = Vec::new();
        let reason = match self.read_output(&mut output, self.deadline, limits::COMMAND_OUTPUT_BYTES) {
            Ok(Some(0)) => return Ok(()),
            Ok(Some(status)) => format!("a step ended with the status {status}"),
            Ok(None) => "the sandbox does not answer".to_owned(),
            Err(error) => error.to_string(),
        };
        let output = String::from_utf8_lossy(&output).replace('\0', "");
        let last_lines: Vec<_> = output.lines().rev().take(2).collect();
        Err(io::Error::other(last_lines.into_iter().fold(reason, |reason, line| format!("{line}; {reason}"))))
    }

    /// Appends the step's output to `output`, and returns its exit status once it ends. Returns `None` if `until` comes
    /// first, or if the output grows past `most` bytes.
    pub fn read_output(
        &mut self,
        output: &mut Vec<u8>,
        until: Instant,
        most: usize,
    ) -> io::Result<Option<u8>> {
        let marker = self.marker();
        let ending = marker.len() + STATUS_DIGITS;
        while output.len() <= most + ending {
            let unsearched = output.len().saturating_sub(ending);
            match self.fill(until) {
                Ok(bytes) => output.extend_from_slice(bytes),
                Err(error) if error.kind() == ErrorKind::TimedOut => break,
                Err(error) => return Err(error),
            }
            self.data.consume(self.data.buffer().len());
            if let Some(found) =
                output[unsearched..].windows(ending).position(|it| it.starts_with(marker.as_bytes()))
            {
                let tail = output.split_off(unsearched + found);
                let status = String::from_utf8_lossy(&tail[marker.len()..ending]).parse();
                return status.map(Some).map_err(io::Error::other);
            }
        }
        Ok(None)
    }

    fn next_report(&mut self) -> String {
        (self.steps, self.deadline) = (self.steps + 1, Instant::now() + STEP_TIME);
        format!("printf '{}%0{STATUS_DIGITS}d' $?", self.marker())
    }

    /// Returns the marker that ends the current step's output. Each step has its own, so that a late marker from a
    /// command that was stopped just as it ended is ignored.
    fn marker(&self) -> String {
        format!("{}-{}-", self.nonce, self.steps)
    }

    fn send(&mut self, text: &str) -> io::Result<()> {
        match self.script.write_all(text.as_bytes()) {
            // The shell is gone, and its output says why.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            sent => sent,
        }
    }

    fn fill(&mut self, until: Instant) -> io::Result<&[u8]> {
        while self.data.buffer().is_empty() {
            let left = until.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
            self.data.get_ref().set_read_timeout(Some(left.ok_or(ErrorKind::TimedOut)?))?;
            match self.data.fill_buf() {
                Ok([]) => return Err(io::Error::other("the sandbox has ended")),
                Err(error) if !matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(self.data.buffer())
    }
}

impl Read for Shell {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill(self.deadline)?;
        self.data.read(buffer)
    }
}
