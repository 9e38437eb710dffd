mod crowds;
mod html;
mod mutation;
mod mutator;
mod perfetto;
mod sample;
