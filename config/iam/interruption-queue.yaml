AWSTemplateFormatVersion: "2010-09-09"
Description: The queue that warns Joiner of instances that EC2 is about to take away

Parameters:
  ClusterName:
    Type: String
    Description: Also the name of the queue. Joiner deletes every message that it reads, so each cluster needs its own.
    AllowedPattern: "[A-Za-z0-9_-]{1,80}"

Resources:
  Queue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName: !Ref ClusterName
      # A spot warning comes two minutes ahead, so an older message is of little use.
      MessageRetentionPeriod: 300
      SqsManagedSseEnabled: true

  # Joiner removes the node that a message names, so only the two rules may send.
  Senders:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: { Service: events.amazonaws.com }
            Action: sqs:SendMessage
            Resource: !GetAtt Queue.Arn
            Condition:
              ArnEquals:
                aws:SourceArn: [!GetAtt InstanceEvents.Arn, !GetAtt MaintenanceEvents.Arn]
          - Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource: !GetAtt Queue.Arn
            Condition:
              Bool: { "aws:SecureTransport": "false" }

  InstanceEvents:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Capacity Reservation Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Instance State-change Notification
          - EC2 Spot Instance Interruption Warning
      Targets:
        - { Id: Queue, Arn: !GetAtt Queue.Arn }

  MaintenanceEvents:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets:
        - { Id: Queue, Arn: !GetAtt Queue.Arn }

Outputs:
  InterruptionQueue:
    Description: The value for INTERRUPTION_QUEUE
    Value: !GetAtt Queue.QueueName
