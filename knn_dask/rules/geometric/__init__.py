"""The geometric rule, with its angles and its hull test."""
