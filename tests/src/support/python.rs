//! Python with pinned packages, which are installed once, in the target folder.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use super::program::binary;

/// Returns the interpreter of the environment `name`, which holds the packages in `requirements`.
pub async fn python(name: &str, requirements: &Path) -> PathBuf {
    let home = binary("everturn-gateway").with_file_name(format!("python-{name}"));
    let requirements = requirements.to_owned();
    tokio::task::spawn_blocking(move || install(&home, &requirements)).await.unwrap()
}

fn install(home: &Path, wanted: &Path) -> PathBuf {
    // Tests that share an environment start at the same time.
    let lock = File::create(home.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let (python, installed) = (home.join("bin/python"), home.join("requirements.txt"));
    if !python.exists() || fs::read(&installed).ok() != fs::read(wanted).ok() {
        let (mut create, mut install) = (Command::new("python3"), Command::new(&python));
        create.args(["-m", "venv", "--clear"]).arg(home);
        install.args(["-m", "pip", "install", "--quiet", "--no-compile", "-r"]).arg(wanted);
        for mut step in [create, install] {
            let output = step.output().unwrap();
            assert!(output.status.success(), "{step:?}: {}", String::from_utf8_lossy(&output.stderr));
        }
        fs::copy(wanted, installed).unwrap();
    }
    python
}
