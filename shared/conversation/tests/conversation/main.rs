mod events;
mod output;
mod projections;
mod stories;
mod transcript;
