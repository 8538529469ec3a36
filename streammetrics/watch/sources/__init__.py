"""Where events come from: files, pipes and Kafka, merged by time."""
