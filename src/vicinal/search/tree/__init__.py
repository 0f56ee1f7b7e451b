"""kd-trees and ball trees."""
