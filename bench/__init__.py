"""Benchmarks that time Glovebox and its peers side by side. Run as root: python3 -m bench"""
