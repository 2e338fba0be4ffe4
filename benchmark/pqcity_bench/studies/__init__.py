"""Measurements that repeat the published studies of algorithms."""
