//! Talking to a sandbox's shell. Steps go to its input, and each answer ends with a marker and a status.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    time::{Duration, Instant},
};

use everturn_base::limits;

/// For any step but a command.
const STEP_TIME: Duration = Duration::from_secs(60);
const STATUS_DIGITS: usize = 3;

pub(super) struct Link {
    script: UnixStream,
    /// The shell's output. Archives go in this way too, so that no file's content can be taken for a step.
    data: BufReader<UnixStream>,
    nonce: String,
    steps: u64,
    deadline: Instant,
}

impl Link {
    /// With the shell's input and its output.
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

    /// The shell goes on reading its input, so it can be told to stop the script, and ends if the worker does.
    /// The output goes through a pipe, since programs cannot open `/dev/stdout` when that is a socket.
    pub fn begin_in_background(&mut self, script: &str) -> io::Result<()> {
        let report = self.next_report();
        self.send(&format!("{{ {script}; {report}; }} </dev/null 2>&1 | cat &\n"))
    }

    pub fn feed(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.data.get_mut().write_all(bytes)
    }

    /// Waits for the step's end. If it failed, the error is the last of what it said.
    pub fn finish(&mut self) -> io::Result<()> {
        let mut said = Vec::new();
        let reason = match self.read_output(&mut said, self.deadline, limits::COMMAND_OUTPUT_BYTES) {
            Ok(Some(0)) => return Ok(()),
            Ok(Some(status)) => format!("a step ended with the status {status}"),
            Ok(None) => "the sandbox does not answer".to_owned(),
            Err(error) => error.to_string(),
        };
        let said = String::from_utf8_lossy(&said).replace('\0', "");
        let last_lines: Vec<_> = said.lines().rev().take(2).collect();
        Err(io::Error::other(last_lines.into_iter().fold(reason, |reason, line| format!("{line}; {reason}"))))
    }

    /// Adds to `output` until the step ends, which gives its status, or the time comes, or that is past `most`.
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

    /// Each step has its own, so that of a command which was stopped as it ended is passed over.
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

impl Read for Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill(self.deadline)?;
        self.data.read(buffer)
    }
}
