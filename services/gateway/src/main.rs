fn main() -> std::process::ExitCode {
    everturn_gateway::main()
}
