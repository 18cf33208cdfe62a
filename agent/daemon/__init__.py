"""Joins the parts: observe, judge, act, report."""
