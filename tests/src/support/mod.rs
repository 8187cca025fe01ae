pub mod brokers;
