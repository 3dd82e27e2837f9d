//! One program for every test that needs a server, so that they share control planes and wait at the same time.

mod benchmarks;
mod commands;
mod controller;
mod crds;
mod demo;
mod localstack;
mod operate;
mod shadow;
