"""Brings in the trees and history that a lab already has, and exports ours."""
