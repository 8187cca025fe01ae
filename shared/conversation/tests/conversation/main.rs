mod output;
mod projections;
